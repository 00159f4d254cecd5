package kafka

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A rawRequest goes over kafka-go's connections, but leaves the
// response's bytes alone. Three requests need that. kafka-go answers Metadata
// from a cache. Its Fetch drops a batch that it cannot parse without saying so,
// and copies every record several times. Its Heartbeat response has two fields
// the wrong way round, so it never shows an error.
//
// The request's version must be one without tagged fields.
type rawRequest struct {
	request kmsg.Request
	// topic and partition route the request to a leader, if topic is set.
	topic     string
	partition int
	// group routes it to a coordinator.
	group string
}

// kafka-go routes a message by the methods that it has.
type (
	toLeader      struct{ *rawRequest }
	toCoordinator struct{ *rawRequest }
)

func (x toCoordinator) Group() string { return x.group }

const maxResponse = 256 << 20

func (c *Client) sendRaw(ctx context.Context, x rawRequest) (kmsg.Response, error) {
	var message protocol.Message = &x
	if x.topic != "" {
		message = toLeader{&x}
	} else if x.group != "" {
		message = toCoordinator{&x}
	}
	reply, err := c.transport.RoundTrip(ctx, c.api.Addr, message)
	if err != nil {
		return nil, err
	}
	return reply.(rawResponse).Response, nil
}

type rawResponse struct{ kmsg.Response }

func (r rawResponse) ApiKey() protocol.ApiKey { return protocol.ApiKey(r.Key()) }         //nolint:revive // kafka-go's name
func (x *rawRequest) ApiKey() protocol.ApiKey { return protocol.ApiKey(x.request.Key()) } //nolint:revive // kafka-go's name

func (x *rawRequest) Required(map[protocol.ApiKey]int16) bool { return true }

func (x toLeader) Broker(cluster protocol.Cluster) (protocol.Broker, error) {
	p, known := cluster.Topics[x.topic].Partitions[int32(x.partition)]
	leader, alive := cluster.Brokers[p.Leader]
	if !known || !alive {
		return leader, protocol.NewErrNoLeader(x.topic, int32(x.partition))
	}
	return leader, nil
}

func (x *rawRequest) RawExchange(conn io.ReadWriter) (protocol.Message, error) {
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID("auditfeed"))
	if _, err := conn.Write(formatter.AppendRequest(nil, x.request, 0)); err != nil {
		return nil, err
	}
	var header [8]byte // size and correlation id
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size < 4 || size > maxResponse {
		return nil, fmt.Errorf("the broker announces a response of %d bytes", size)
	}
	body := make([]byte, size-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		return nil, err
	}
	response := x.request.ResponseKind()
	return rawResponse{response}, response.ReadFrom(body)
}
