package kafka_test

import (
	"context"
	"errors"
	"testing"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/testenv/broker"
)

func TestAMemberHearsOfARebalanceInTimeToRejoin(t *testing.T) {
	client, name := broker.Client(t), broker.Feed()
	counting := kafka.Assignor{Name: "count", Assign: func(_ context.Context, members []kafka.Member) (shares []kafka.Share, _ error) {
		for range members {
			shares = append(shares, kafka.Share{Data: []byte{byte(len(members))}})
		}
		return shares, nil
	}}
	first, second := client.Group(name, 0), client.Group(name, 0)
	if _, err := first.Join(t.Context(), kafka.Member{}, counting); err != nil {
		t.Fatal(err)
	}
	joined := make(chan error, 1)
	go func() {
		_, err := second.Join(t.Context(), kafka.Member{}, counting)
		joined <- err
	}()
	if err := first.Stay(t.Context()); !errors.Is(err, kafka.ErrRebalance) {
		t.Fatalf("got %v", err)
	}
	share, err := first.Join(t.Context(), kafka.Member{}, counting)
	err = errors.Join(err, <-joined)
	if err != nil || share.Data[0] != 2 {
		t.Fatalf("the group has %v members: %v", share.Data, err)
	}
	second.Leave(t.Context())
	if n, err := first.Size(t.Context()); n != 1 || err != nil {
		t.Fatalf("after one left, the group has %d members: %v", n, err)
	}
}
