package kafka_test

import (
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/testenv/broker"
)

func TestAnErrorNamesTheStepAndNoMethodOfTheLibrary(t *testing.T) {
	proxy := broker.NewProxy(t)
	proxy.SetRule(func(broker.Request) broker.Fate { return broker.LoseRequest })
	client, err := kafka.New(kafka.Config{Brokers: proxy.Addrs(), ConnectWait: time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_, err = client.Group("g", 0).Join(t.Context(), kafka.Member{}, keepRival)
	if err == nil || !strings.HasPrefix(err.Error(), "join group g: ") || strings.Contains(err.Error(), "Client") {
		t.Errorf("got %v", err)
	}
}
