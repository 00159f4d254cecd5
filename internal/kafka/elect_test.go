package kafka_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/testenv/broker"
)

// keepRival is the election as a rival runs it that has won before.
var keepRival = kafka.Assignor{Name: "auditfeed-election", Assign: func(_ context.Context, members []kafka.Member) (shares []kafka.Share, _ error) {
	for _, m := range members {
		role := map[bool]string{true: "lead", false: "standby"}[string(m.Data) == rivalsTerm]
		shares = append(shares, kafka.Share{Data: []byte(role)})
	}
	return shares, nil
}}

const rivalsTerm = "7"

func TestOnceYieldsToALiveRivalAndNotToADeadOne(t *testing.T) {
	for name, alive := range map[string]bool{"alive": true, "dead since it asked to join": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, group := broker.Client(t), broker.Feed()
			rival := client.Group(group, 0)
			join := func(ctx context.Context) error {
				_, err := rival.Join(ctx, kafka.Member{Data: []byte(rivalsTerm)}, keepRival)
				return err
			}
			if err := join(t.Context()); err != nil {
				t.Fatal(err)
			}
			ctx, stop := context.WithCancel(t.Context())
			elections := make(chan int)
			go func() {
				n := 0
				for (alive || n == 0) && errors.Is(rival.Stay(ctx), kafka.ErrRebalance) && join(ctx) == nil {
					n++
				}
				elections <- n
			}()

			worked := false
			err := client.Lead(ctx, kafka.Election{Group: group, Once: true}, func(context.Context) error {
				worked = true
				return nil
			})
			stop()
			if <-elections == 0 {
				t.Fatal("the rival took part in no election")
			}
			if refused := err != nil && strings.Contains(err.Error(), "another process is publishing"); refused != alive || worked == alive {
				t.Errorf("it worked: %t; it returned: %v", worked, err)
			}
		})
	}
}
