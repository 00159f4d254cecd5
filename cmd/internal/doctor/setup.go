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

// Needs derives from the settings what each role needs of Kafka.
type Needs struct{ *config.Config }

// Reads returns the streams that a role reads and does not write.
func (n Needs) Reads(role string) []string {
	switch role {
	case Reader:
		return n.withCheckpoints(feed.EventStreams()...)
	case Forwarder:
		return feed.EventStreams()
	case config.Alerter:
		return feed.SourceStreams()
	}
	return nil
}

// Writes returns the streams that a role writes.
func (n Needs) Writes(role string) []string {
	switch role {
	case config.Publisher:
		return n.withCheckpoints(n.published()...)
	case Forwarder:
		return []string{feed.DeadLetters}
	case config.Alerter:
		return n.withCheckpoints(feed.Alerts)
	}
	return nil
}

// published leaves out a stream that every source has turned off.
func (n Needs) published() []string {
	on := map[string]bool{}
	for _, s := range n.Sources {
		on[feed.Edits] = on[feed.Edits] || s.WAL.Enabled.On()
		on[feed.DDL] = on[feed.DDL] || s.DDL.Enabled.On()
		on[feed.Jobs] = on[feed.Jobs] || s.Jobs.Enabled.On() || s.Jobs.Runs
	}
	return slices.DeleteFunc(feed.SourceStreams(), func(stream string) bool { return len(n.Sources) > 0 && !on[stream] })
}

func (n Needs) withCheckpoints(streams ...string) []string {
	if n.Checkpoint == "kafka" {
		return append(streams, feed.Checkpoints)
	}
	return streams
}

// IsEvents reports whether a stream holds sealed events.
func IsEvents(stream string) bool { return slices.Contains(feed.EventStreams(), stream) }

// ACLs returns the least that a role needs if the topics exist.
func (n Needs) ACLs(role string) (acls []ACL) {
	allow := func(resource, name string, ops ...kafka.Operation) {
		acls = append(acls, ACL{Role: role, Resource: resource, Name: name, Operations: ops})
	}
	for _, stream := range n.Reads(role) {
		if stream == feed.Checkpoints {
			allow(topicResource, n.TopicSpec(stream).Name, kafka.OpRead, kafka.OpDescribeConfigs)
		} else {
			allow(topicResource, n.TopicSpec(stream).Name, kafka.OpRead)
		}
	}
	for _, stream := range n.Writes(role) {
		if stream == feed.DeadLetters {
			allow(topicResource, n.TopicSpec(stream).Name, kafka.OpWrite, kafka.OpDescribeConfigs)
		} else { // a writer recovers by reading
			allow(topicResource, n.TopicSpec(stream).Name, kafka.OpRead, kafka.OpWrite, kafka.OpDescribeConfigs)
		}
	}
	for _, stream := range n.Writes(role) {
		if IsEvents(stream) {
			allow(idResource, n.TransactionalID(stream), kafka.OpWrite)
		}
	}
	switch role {
	case config.Publisher, config.Alerter:
		allow(groupResource, n.Group(role), kafka.OpRead)
	case Forwarder:
		allow(groupResource, n.Feed+".forward.", kafka.OpRead)
		acls[len(acls)-1].Prefixed = true
	}
	return acls
}

// Setup connects to nothing, and so assumes three brokers unless told otherwise.
func (n Needs) Setup(roles []string) *Setup {
	s := &Setup{Subjects: []string{}}
	for _, stream := range n.withCheckpoints(append(feed.EventStreams(), feed.DeadLetters)...) {
		spec := n.TopicSpec(stream)
		spec.Replication = cmp.Or(spec.Replication, 3)
		s.Topics = append(s.Topics, Topic{spec.Name, spec.Partitions, spec.Replication, spec.Configs()})
		if IsEvents(stream) {
			s.Subjects = append(s.Subjects, registry.Subject(spec.Name))
		}
	}
	for _, role := range roles {
		s.ACLs = append(s.ACLs, n.ACLs(role)...)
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
	command += fmt.Sprintf(" --%s %s", a.Resource, shellWord(a.Name))
	if a.Prefixed {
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
