package verify

import (
	"context"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/internal/seal"
)

// checkArchive reads the part of a partition's archive that the topic still holds,
// and that the walk itself will therefore not read. Its last seal becomes a witness.
func (w *walk) checkArchive(ctx context.Context) error {
	a := w.feed.Archive()
	faults, err := a.Faults(w.p)
	for _, fault := range faults {
		w.found.violations.add(Finding{Kind: Archive, Topic: w.p.Topic, Detail: fault})
	}
	if err != nil || w.feed.Kafka == nil {
		return err
	}
	n, err := w.feed.Kafka.Partitions(ctx, w.p.Topic)
	if err != nil {
		return err
	}
	start, end, err := a.Bounds(ctx, w.p)
	if err != nil || end == 0 {
		return err
	}
	if w.p.Index >= n {
		w.violation(Missing, start, end-1, "the partition is only in the archive; to check that alone, give no --brokers")
		return nil
	}
	seam, _, err := w.feed.Kafka.Bounds(ctx, w.p)
	if err != nil || end <= seam {
		return err
	}
	twin := w.newWalk(w.topic, w.p)
	twin.log, twin.sealsOnly, twin.witnesses = a, true, nil
	twin.next = max(start, seam-seal.MaxRecords)
	twin.restart(twin.next > 0)
	if err := twin.aim(ctx); err != nil {
		return err
	}
	if err := twin.run(ctx); err != nil {
		return err
	}
	if w.archived = twin.found.violations; twin.batches > 0 {
		w.witnesses = append(w.witnesses, &witness{who: "the archive", partition: w.p.Index, head: twin.head, offset: twin.headEnd})
	}
	return nil
}

// concludeArchive adds what is wrong in the archive alone.
func (c *check) concludeArchive(t *topic) {
	reset := false
	for _, w := range t.walks {
		reset = reset || w.reset
		for _, f := range w.archived.kept {
			// Whether a signature covers an unsigned start can depend on what is not archived yet.
			if f.Kind != Unsigned && !slices.ContainsFunc(w.found.violations.kept, func(g Finding) bool { return g.String() == f.String() }) {
				if f.Kind != Archive {
					f.Detail = "in the archive, " + f.Detail
				}
				w.found.violations.add(f)
			}
		}
	}
	if dirs := strings.Join(c.feed.Archive().Earlier(t.name), ", "); dirs != "" && reset {
		c.found.notes.add(Finding{Kind: Archive, Topic: t.name, Detail: "what it held before it was reset is in " + dirs})
	} else if dirs != "" {
		c.found.violations.add(Finding{Kind: Rewritten, Topic: t.name,
			Detail: "it was made anew with no reset, and what it held before is in " + dirs + "; once that is explained, move the folder out of the archive"})
	}
}
