package producer

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/sourcemark"
	"github.com/auditfeed/auditfeed/schemas"
)

// resolveName makes a renamed source go on under the name that the topic knows.
//
// A source's name is in its events' keys and ids, its State and its marks. Under
// another name, the same warehouse would have every table and job state published
// again. So the name cannot change, and the new one becomes an alias for it. The
// alias is a mark of its own, since it must hold when the identities stop matching:
// that is how a copy is still refused, and a move still accepted.
//
// The caller holds p.marksMu.
func (p *poller) resolveName(ctx context.Context, identity string) error {
	session, ok := p.session.(interface{ Marks() []schemas.Mark })
	if !ok || p.in.NewSource == nil {
		return nil
	}
	known := sourcemark.Parse(session.Marks())
	name := known.PublishedName(p.in.Name)
	if known[p.in.Name] == nil {
		name = p.findEarlierName(ctx, known, identity)
	}
	if name == p.out.source {
		return nil
	}
	for _, other := range p.inputs {
		if other.Name != p.in.Name && known.PublishedName(other.Name) == name {
			return refusal.Setting(fmt.Errorf("sources %s and %s would both be published as %s, which is an earlier name of %[1]s", p.in.Name, other.Name, name),
				"give a new name to the one that the feed has not been published from")
		}
	}
	if known[p.in.Name] == nil {
		if err := p.session.SetMark(ctx, sourcemark.Name(p.in.Name, sourcemark.PublishedAs), name, nil); err != nil {
			return err
		}
	}
	source, err := p.in.NewSource(name)
	if err != nil {
		return err
	}
	p.in.Source = source
	p.out.source = name
	p.Log.Info("the source was renamed, and its events keep the earlier name", "topic", p.topic.Name, "source", p.label(), "source_name", name)
	return nil
}

// findEarlierName returns the name to publish under, for a source that the topic
// has never seen: the one name that meant the same warehouse and that no
// configured source uses, or else its own.
func (p *poller) findEarlierName(ctx context.Context, known sourcemark.Sources, identity string) string {
	var unused, matching []string
	for _, name := range slices.Sorted(maps.Keys(known)) {
		inUse := slices.ContainsFunc(p.inputs, func(in Input) bool { return known.PublishedName(in.Name) == name })
		if inUse || known.PublishedName(name) != name {
			continue
		}
		unused = append(unused, name)
		if identity != "" && known.Identity(name) == identity {
			matching = append(matching, name)
		}
	}
	if len(matching) == 1 && p.isFirstNewSourceOf(ctx, known, identity) {
		return matching[0]
	}
	if len(unused) > 0 {
		p.Log.Warn("the source is new to the feed, so its tables and jobs are published from the start",
			"topic", p.topic.Name, "source", p.label(), "no_longer_configured", unused)
	}
	return p.in.Name
}

// isFirstNewSourceOf lets the order of the configuration, and not a race, decide
// which of several new names for one warehouse goes on under the earlier name. A
// source that does not answer is taken to be another warehouse.
func (p *poller) isFirstNewSourceOf(ctx context.Context, known sourcemark.Sources, identity string) bool {
	ctx, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	for _, in := range p.inputs {
		if in.Name == p.in.Name {
			break
		}
		if known[in.Name] != nil {
			continue
		}
		if other, err := in.identity(ctx); err == nil && other == identity {
			return false
		}
	}
	return true
}
