package sink_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/samples"
)

func topicURL(t *testing.T, topic string) string {
	return "kafka://" + strings.Join(broker.Addrs(t), ",") + "/" + topic
}

func kafkaPlace(t *testing.T) place {
	topic := broker.Feed()
	return place{url: topicURL(t, topic), read: func() (values []string) {
		for _, records := range broker.Records(t, topic) {
			for _, r := range records {
				values = append(values, string(r.Value))
			}
		}
		return values
	}}
}

func TestKeysGoWhereJavaWouldPutThemWithAvroValues(t *testing.T) {
	topic, events := broker.Feed(), samples.Edits(60)
	for i, e := range events {
		e.EventKey = fmt.Sprint("table-", i)
	}
	write(t, place{url: topicURL(t, topic) + "?partitions=12", options: sink.Options{Format: "avro"}}.open(t), events...)
	java, n := kgo.StickyKeyPartitioner(nil).ForTopic(topic), 0
	for partition, records := range broker.Records(t, topic) {
		for _, r := range records {
			e := must(new(schemas.Decoder).Decode(t.Context(), r.Value))
			n++
			if string(r.Key) != e.EventKey || string(r.Headers[0].Value) != e.EventID || java.Partition(r, 12) != partition {
				t.Errorf("%s has key %s in partition %d", e.EventID, r.Key, partition)
			}
		}
	}
	if n != len(events) {
		t.Errorf("%d records", n)
	}
}

func TestAnEventTooLargeForTheTopicIsRejectedAlone(t *testing.T) {
	var noise strings.Builder // which does not compress
	for noise.Len() < 2<<20 {
		noise.WriteString(rand.Text())
	}
	p, events := kafkaPlace(t), samples.Edits(3)
	events[1] = samples.Edit(2, noise.String())
	writeRejecting(t, p.open(t), events, 1)
	p.expect(t, slices.Delete(events, 1, 2))
}

func TestTheFeedsOwnTopicsAndCompactedOnesAreRefused(t *testing.T) {
	fails(t, open(t, topicURL(t, "auditfeed.edits")), true, "other_cluster")
	topic := broker.Feed()
	must(broker.Admin(t).CreateTopic(t.Context(), 1, 1, map[string]*string{"cleanup.policy": new("compact")}, topic))
	fails(t, open(t, topicURL(t, topic)), true, "compacted")
}

func TestKafkaSignsInOverTLS(t *testing.T) {
	ca, _, config := certificate(t)
	cluster := must(kfake.NewCluster(kfake.NumBrokers(2), kfake.TLS(config), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "writer", hush)))
	t.Cleanup(cluster.Close)
	url := "kafka://writer@" + strings.Join(cluster.ListenAddrs(), ",") + "/copy?sasl=scram-sha-512&password=" + hush
	write(t, open(t, url+"&ca_file="+ca), samples.Edits(3)...)
	fails(t, open(t, url+"&tls=true"), true, "ca_file")
}
