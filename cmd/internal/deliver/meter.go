package deliver

import "github.com/auditfeed/auditfeed/consumer"

// Meter is told how much there is to read, and how much has been read.
type Meter interface {
	Expect(n int64)
	Add(n int64)
}

// odometer turns positions into a Meter's counts. It counts offsets, since how
// many events will pass a filter is not known ahead.
type odometer struct {
	meter Meter // may be nil
	left  map[partition]stretch
}

type stretch struct{ at, end int64 }

// start forgets what was left of an earlier share of the partitions.
func (o *odometer) start(from, end []consumer.Position) {
	if o.meter == nil {
		return
	}
	for _, s := range o.left {
		o.meter.Expect(s.at - s.end)
	}
	o.left = map[partition]stretch{}
	for i, p := range from {
		o.left[partitionOf(p)] = stretch{p.Offset, end[i].Offset}
		o.meter.Expect(end[i].Offset - p.Offset)
	}
}

func (o *odometer) reach(p consumer.Position) {
	s, ok := o.left[partitionOf(p)]
	if at := min(p.Offset, s.end); ok && at > s.at {
		o.meter.Add(at - s.at)
		o.left[partitionOf(p)] = stretch{at, s.end}
	}
}
