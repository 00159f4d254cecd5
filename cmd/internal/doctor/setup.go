package doctor

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/registry"
)

// The roles that have ACLs, beside config.Publisher and config.Alerter.
const (
	Reader    = "reader"
	Forwarder = "forwarder"
)

// Roles returns them all.
func Roles() []string { return []string{config.Publisher, Reader, Forwarder, config.Alerter} }

// The types of resource, as kafka-acls' flags spell them.
const (
	topicResource = "topic"
	groupResource = "group"
	idResource    = "transactional-id"
)

// Setup is all that a feed needs of a cluster and a registry. It is both what is
// printed for an administrator and what is checked, and is its own JSON form.
type Setup struct {
	Topics   []Topic  `json:"topics"`
	ACLs     []ACL    `json:"acls"`
	Subjects []string `json:"subjects"`
}

// Topic is how to create one topic.
type Topic struct {
	Name        string            `json:"name"`
	Partitions  int               `json:"partitions"`
	Replication int               `json:"replication"`
	Configs     map[string]string `json:"configs"`
}

// ACL allows a role some operations on one resource.
type ACL struct {
	Role       string            `json:"role"`
	Resource   string            `json:"resource_type"`
	Name       string            `json:"name"`
	Prefixed   bool              `json:"prefixed"`
	Operations []kafka.Operation `json:"operations"`
}

// Feed is the settings that names come from.
type Feed struct {
	*config.Config
	// Spec says how a stream's topic is created.
	Spec func(stream string) kafka.Spec
}

// Reads returns the streams that a role reads and does not write.
func (f Feed) Reads(role string) []string {
	switch role {
	case Reader:
		return f.withCheckpoints(feed.EventStreams()...)
	case Forwarder:
		return feed.EventStreams()
	case config.Alerter:
		return []string{feed.Edits, feed.DDL, feed.Jobs}
	}
	return nil
}

// Writes returns the streams that a role writes.
func (f Feed) Writes(role string) []string {
	switch role {
	case config.Publisher:
		return f.withCheckpoints(f.published()...)
	case Forwarder:
		return []string{feed.DeadLetters}
	case config.Alerter:
		return f.withCheckpoints(feed.Alerts)
	}
	return nil
}

// published leaves out a stream that every source has turned off.
func (f Feed) published() (streams []string) {
	for stream, on := range map[string]func(config.Source) bool{
		feed.Edits: func(s config.Source) bool { return s.WAL.Enabled.On() },
		feed.DDL:   func(s config.Source) bool { return s.DDL.Enabled.On() },
		feed.Jobs:  func(s config.Source) bool { return s.Jobs.Enabled.On() || s.Jobs.Runs },
	} {
		if len(f.Sources) == 0 || slices.ContainsFunc(f.Sources, on) {
			streams = append(streams, stream)
		}
	}
	return slices.DeleteFunc(feed.EventStreams(), func(s string) bool { return !slices.Contains(streams, s) })
}

func (f Feed) withCheckpoints(streams ...string) []string {
	if f.Checkpoint == "kafka" {
		return append(streams, feed.Checkpoints)
	}
	return streams
}

// IsEvents reports whether a stream holds sealed events.
func IsEvents(stream string) bool { return slices.Contains(feed.EventStreams(), stream) }

// ACLs returns the least that a role needs if the topics exist.
func (f Feed) ACLs(role string) (acls []ACL) {
	allow := func(resource, name string, ops ...kafka.Operation) {
		acls = append(acls, ACL{Role: role, Resource: resource, Name: name, Operations: ops})
	}
	for _, stream := range f.Reads(role) {
		if stream == feed.Checkpoints {
			allow(topicResource, f.Spec(stream).Name, kafka.OpRead, kafka.OpDescribeConfigs)
		} else {
			allow(topicResource, f.Spec(stream).Name, kafka.OpRead)
		}
	}
	for _, stream := range f.Writes(role) {
		if stream == feed.DeadLetters {
			allow(topicResource, f.Spec(stream).Name, kafka.OpWrite, kafka.OpDescribeConfigs)
		} else { // a writer recovers by reading
			allow(topicResource, f.Spec(stream).Name, kafka.OpRead, kafka.OpWrite, kafka.OpDescribeConfigs)
		}
	}
	for _, stream := range f.Writes(role) {
		if IsEvents(stream) {
			allow(idResource, f.TransactionalID(stream), kafka.OpWrite)
		}
	}
	switch role {
	case config.Publisher, config.Alerter:
		allow(groupResource, f.Group(role), kafka.OpRead)
	case Forwarder:
		allow(groupResource, f.Feed+".forward.", kafka.OpRead)
		acls[len(acls)-1].Prefixed = true
	}
	return acls
}

// Setup connects to nothing, and so assumes three brokers unless told otherwise.
func (f Feed) Setup(roles []string) *Setup {
	s := &Setup{Subjects: []string{}}
	for _, stream := range f.withCheckpoints(append(feed.EventStreams(), feed.DeadLetters)...) {
		spec := f.Spec(stream)
		spec.Replication = cmp.Or(spec.Replication, 3)
		s.Topics = append(s.Topics, Topic{spec.Name, spec.Partitions, spec.Replication, spec.Configs()})
		if IsEvents(stream) {
			s.Subjects = append(s.Subjects, registry.Subject(spec.Name))
		}
	}
	for _, role := range roles {
		s.ACLs = append(s.ACLs, f.ACLs(role)...)
	}
	return s
}

// WriteText writes the set-up as commands for a shell.
func (s *Setup) WriteText(w io.Writer) error {
	var b bytes.Buffer
	b.WriteString("# Set BROKERS, and each role's principal, as in PUBLISHER=User:auditfeed.\n\n# Topics\n")
	for _, t := range s.Topics {
		fmt.Fprintf(&b, `kafka-topics --bootstrap-server "$BROKERS" --create --topic %s --partitions %d --replication-factor %d`, t.Name, t.Partitions, t.Replication)
		for _, name := range slices.Sorted(maps.Keys(t.Configs)) {
			fmt.Fprintf(&b, " --config %s=%s", name, t.Configs[name])
		}
		b.WriteByte('\n')
	}
	verbs := map[string]string{config.Publisher: "run", Reader: "tail, replay, history, verify, status", Forwarder: "forward", config.Alerter: "alert"}
	for i, acl := range s.ACLs {
		if i == 0 || s.ACLs[i-1].Role != acl.Role {
			fmt.Fprintf(&b, "\n# ACLs of the %s (%s)\n", acl.Role, verbs[acl.Role])
		}
		fmt.Fprintln(&b, acl.command())
	}
	b.WriteString("\n# Subjects, if there is a schema registry. Register the output of \"auditfeed schema\" under each,\n# or let auditfeed do so.\n")
	for _, subject := range s.Subjects {
		fmt.Fprintf(&b, "#   %s\n", subject)
	}
	_, err := b.WriteTo(w)
	return err
}

func (a ACL) command() string {
	command := fmt.Sprintf(`kafka-acls --bootstrap-server "$BROKERS" --add --allow-principal "$%s"`, strings.ToUpper(a.Role))
	for _, op := range a.Operations {
		command += " --operation " + string(op)
	}
	if command += fmt.Sprintf(" --%s %s", a.Resource, shellWord(a.Name)); a.Prefixed {
		command += " --resource-pattern-type prefixed"
	}
	return command
}

var plainWord = regexp.MustCompile(`^[\w.-]+$`)

func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
