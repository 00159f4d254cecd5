package broker

import (
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Fate is what a Proxy does with a request.
type Fate int

// The fates of a request. All but Pass end its connection.
const (
	Pass        Fate = iota
	LoseRequest      // the broker never sees it
	LoseReply        // the broker acts on it, and the client never hears
)

// Request is what a Proxy's rule is shown.
type Request struct {
	Key kmsg.Key
	// Topic is set for Produce.
	Topic string
}

// Proxy stands between clients and every broker of a cluster, and applies a rule
// to each request.
type Proxy struct {
	t  testing.TB
	wg sync.WaitGroup

	mu        sync.Mutex
	rule      func(Request) Fate
	listeners map[string]net.Listener // by the broker's address
	conns     map[net.Conn]bool
	closed    bool
	seeds     []string
}

// NewProxy stands in front of addrs, or the shared broker, until the test ends.
func NewProxy(t testing.TB, addrs ...string) *Proxy {
	t.Helper()
	if len(addrs) == 0 {
		addrs = Addrs(t)
	}
	p := &Proxy{t: t, listeners: map[string]net.Listener{}, conns: map[net.Conn]bool{}}
	for _, addr := range addrs {
		p.seeds = append(p.seeds, p.listenerFor(addr).String())
	}
	t.Cleanup(func() {
		p.mu.Lock()
		p.closed = true
		for _, l := range p.listeners {
			l.Close()
		}
		for c := range p.conns {
			c.Close()
		}
		p.mu.Unlock()
		p.wg.Wait()
	})
	return p
}

// Addrs are what clients are given instead of the brokers'.
func (p *Proxy) Addrs() []string { return p.seeds }

// SetRule replaces the rule; nil passes all. A rule is called from many goroutines,
// and may block to hold a request back, which is then delivered even if its
// client has died. It must return by the end of the test.
func (p *Proxy) SetRule(rule func(Request) Fate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rule = rule
}

// listenerFor returns the address at which the proxy serves a broker.
func (p *Proxy) listenerFor(broker string) *net.TCPAddr {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.listeners[broker]
	if l == nil && !p.closed {
		var err error
		l, err = net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			p.t.Error(err)
			return new(net.TCPAddr)
		}
		p.listeners[broker] = l
		p.wg.Go(func() {
			for c, err := l.Accept(); err == nil; c, err = l.Accept() {
				p.wg.Go(func() { p.serve(c, broker) })
			}
		})
	}
	if l == nil {
		return new(net.TCPAddr)
	}
	return l.Addr().(*net.TCPAddr)
}

// track has the proxy close c when the test ends, and returns a function that closes it sooner.
func (p *Proxy) track(c net.Conn) func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[c] = true
	if p.closed {
		c.Close()
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		c.Close()
		delete(p.conns, c)
	}
}

// serve relays one request at a time, which is how kafka-go sends them.
func (p *Proxy) serve(client net.Conn, addr string) {
	defer p.track(client)()
	broker, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer p.track(broker)()
	for {
		frame, err := readFrame(client)
		if err != nil {
			return
		}
		req, version := parseRequest(frame)
		p.mu.Lock()
		rule := p.rule
		p.mu.Unlock()
		fate := Pass
		if rule != nil {
			fate = rule(req)
		}
		if fate == LoseRequest {
			return
		}
		if err := writeFrame(broker, frame); err != nil {
			return
		}
		reply, err := readFrame(broker)
		if err != nil || fate == LoseReply {
			return
		}
		if err := writeFrame(client, p.rewriteAddresses(req.Key, version, reply)); err != nil {
			return
		}
	}
}

func readFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(r, frame)
	return frame, err
}

func writeFrame(w io.Writer, frame []byte) error {
	_, err := w.Write(kbin.AppendBytes(nil, frame))
	return err
}

func parseRequest(frame []byte) (req Request, version int16) {
	in := kbin.Reader{Src: frame}
	req.Key, version = kmsg.Key(in.Int16()), in.Int16()
	in.Int32()          // correlation id
	in.NullableString() // client id
	produce := kmsg.ProduceRequest{Version: version}
	if req.Key == kmsg.Produce && !produce.IsFlexible() && produce.ReadFrom(in.Src) == nil {
		req.Topic = produce.Topics[0].Topic
	}
	return req, version
}

// rewriteAddresses puts the proxy's addresses in place of the brokers' in a response.
func (p *Proxy) rewriteAddresses(key kmsg.Key, version int16, frame []byte) []byte {
	if key != kmsg.Metadata && key != kmsg.FindCoordinator {
		return frame
	}
	response := key.Response()
	response.SetVersion(version)
	header := 4
	if response.IsFlexible() {
		header++ // no tagged fields
	}
	if response.ReadFrom(frame[header:]) != nil {
		return frame
	}
	swap := func(host *string, port *int32) {
		if *port > 0 {
			proxied := p.listenerFor(net.JoinHostPort(*host, strconv.Itoa(int(*port))))
			*host, *port = proxied.IP.String(), int32(proxied.Port)
		}
	}
	switch r := response.(type) {
	case *kmsg.MetadataResponse:
		for i := range r.Brokers {
			swap(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		swap(&r.Host, &r.Port)
	}
	return response.AppendTo(frame[:header:header])
}
