package deliver

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/auditfeed/auditfeed/internal/inert"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
)

// DeadLetters is the topic of the events that sinks have rejected. It is created
// when it is first needed. docs/consuming.md describes its records.
type DeadLetters struct {
	Client *kafka.Client
	Spec   kafka.Spec
	Now    func() time.Time

	router kafka.Router // nil until the topic is known to exist
}

// maxReason keeps a dead letter's headers small enough for any topic.
const maxReason = 300

func (d *DeadLetters) keep(ctx context.Context, x Rejected) error {
	if d.router == nil {
		topic, err := d.Client.Ensure(ctx, d.Spec)
		if err != nil {
			return err
		}
		if topic.Compacted() {
			return refusal.Setting(fmt.Errorf("the topic %s is compacted, so it would keep one dead letter of each table", topic.Name), "set its cleanup.policy to delete")
		}
		d.router = kafka.NewRouter(topic.Partitions)
	}
	to := d.Client.Appender(kafka.Partition{Topic: d.Spec.Name, Index: d.router.Route([]byte(x.Event.EventKey))}, kafka.Anonymous)
	_, err := to.Append(ctx, []kafka.Record{d.record(x, true)})
	if errors.Is(err, kafka.ErrTooLarge) {
		_, err = to.Append(ctx, []kafka.Record{d.record(x, false)})
	}
	if errors.Is(err, kafka.ErrTooLarge) {
		return refusal.Setting(fmt.Errorf("the topic %s is too small for a dead letter's headers", d.Spec.Name), "raise its max.message.bytes")
	}
	if err != nil {
		d.router = nil // the topic may be gone
	}
	return err
}

// record returns a dead letter, with the event as JSON. Without whole, or if JSON cannot
// express the event, it has only what finds the event in the feed, where it still is.
func (d *DeadLetters) record(x Rejected, whole bool) kafka.Record {
	r := kafka.Record{Time: d.Now(), Key: []byte(x.Event.EventKey)}
	var err error
	if whole {
		r.Value, err = schemas.AppendJSON(nil, x.Event)
	}
	if !whole || err != nil {
		e := x.Event
		r.Key = []byte(inert.Clip(e.EventKey, maxReason))
		r.Value, _ = schemas.AppendJSON(nil, &schemas.Event{ // nothing in it can fail
			EventID: e.EventID, Kind: e.Kind, Feed: e.Feed, Generation: e.Generation, EventKey: string(r.Key), Seq: e.Seq,
			PublishedAt: e.PublishedAt, Truncated: true,
		})
	}
	for _, h := range [][2]string{
		{"dead_letter", "1"}, // the version of this layout
		{"event_id", x.Event.EventID},
		{"reason", inert.Clip(x.Reason, maxReason)},
		{"sink", x.Sink},
		{"topic", x.Topic},
		{"partition", strconv.Itoa(x.Partition)},
		{"offset", strconv.FormatInt(x.Offset, 10)},
	} {
		r.Headers = append(r.Headers, kafka.Header{Key: "auditfeed." + h[0], Value: []byte(h[1])})
	}
	return r
}
