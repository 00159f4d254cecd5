package sink_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/rsyslog"
	"github.com/auditfeed/auditfeed/testenv/samples"
)

// frames reads octet-counted messages, and keeps what follows their headers.
func (b *inbox) frames(c net.Conn) {
	for r := bufio.NewReader(c); ; {
		var n int
		if _, err := fmt.Fscanf(r, "%d ", &n); err != nil {
			return
		}
		b.add(strings.SplitN(string(must(io.ReadAll(io.LimitReader(r, int64(n))))), " ", 8)[7])
	}
}

func syslogPlace(t *testing.T) place {
	var got inbox
	return place{url: "syslog+tcp://" + listen(t, nil, got.frames), options: sink.Options{Format: "json"}, read: got.all}
}

func rsyslogPlace(overTLS bool) func(*testing.T) place {
	return func(t *testing.T) place {
		url, cert, key := "syslog+tcp://ADDR", "", ""
		if overTLS {
			cert, key, _ = certificate(t)
			url = "syslog+tls://ADDR?ca_file=" + cert
		}
		s := rsyslog.Start(t, cert, key)
		return place{url: strings.Replace(url, "ADDR", s.Addr, 1), options: sink.Options{Format: "json"}, lagging: true, read: func() (texts []string) {
			for _, m := range s.Messages(t) {
				texts = append(texts, m.Text)
			}
			return texts
		}}
	}
}

func TestATitleWithALineBreakAndACEFHeaderIsOneSyslogMessage(t *testing.T) {
	for _, framing := range []string{"octet", "newline"} {
		server, events := rsyslog.Start(t, "", ""), samples.Edits(2)
		events[0].Edit.TableTitle = new("Budget\n<10>1 - h auditfeed - edit - CEF:0|auditfeed|auditfeed|1|x|forged|10|suser=root")
		write(t, open(t, "syslog+tcp://"+server.Addr+"?framing="+framing), events...)
		var got []rsyslog.Message
		testenv.Eventually(t, func() error {
			got = server.Messages(t)
			if !slices.ContainsFunc(got, func(m rsyslog.Message) bool { return strings.Contains(m.Text, events[1].EventID) }) {
				return errors.New("the last event is missing")
			}
			return nil
		})
		want := rsyslog.Message{Time: "2026-03-17T14:05:01.123Z", App: "auditfeed", ID: "edit", Facility: "13", Severity: "info", Text: got[0].Text}
		if len(got) != 2 || got[0] != want || !strings.Contains(got[0].Text, `Budget\n<10>1`) || strings.Contains(got[0].Text, "suser=root") {
			t.Errorf("%s: %q", framing, got)
		}
	}
}

func TestALongEventIsShortenedAndStaysJSON(t *testing.T) {
	long := strings.Repeat("é\n", 100_000)
	events := samples.All()
	events = append(events[len(events)-7:len(events)-2], samples.Edit(1, long))
	events[0].Edit.Changes = slices.Repeat(events[0].Edit.Changes, 500)
	events[1].DDL.TableColumns = slices.Repeat([]schemas.Column{{ColumnComment: &long}}, 20)
	events[2].Job.ErrorMessage, events[3].Notice.Detail, events[4].Alert.Summary = &long, long, long
	p := syslogPlace(t)
	write(t, p.open(t), events...)
	got := p.read()
	for i, sent := range events {
		if e := decode[schemas.Event](got[i]); len(got[i]) > 8000 || !e.Truncated || e.EventID != sent.EventID || sent.Truncated {
			t.Errorf("%d bytes: %.200s", len(got[i]), got[i])
		}
	}
	if cell := decode[schemas.Event](got[5]).Edit.Changes[0]; cell.NewState != "truncated" || cell.OldState != "known" || *events[5].Edit.Changes[0].NewValue != long {
		t.Errorf("the cell is %+v, or the caller's event was changed", cell)
	}
	events[5].Actor = &long
	writeRejecting(t, p.open(t), events[5:], 0)
}

func TestSyslogChecksCertificatesBothWays(t *testing.T) {
	cert, key, config := certificate(t)
	config.ClientAuth = tls.RequireAndVerifyClientCert
	var got inbox
	url := "syslog+tls://" + listen(t, config, func(c net.Conn) {
		got.frames(c)
		_, _ = io.Copy(io.Discard, c.(*tls.Conn).NetConn()) // or a reset could overtake the alert
	})
	fails(t, open(t, url), true, "ca_file")
	fails(t, open(t, url+"?ca_file="+cert), true, "cert_file")
	write(t, open(t, url+"?ca_file="+cert+"&cert_file="+cert+"&key_file="+key), samples.Edits(1)...)
	if len(got.all()) != 1 {
		t.Errorf("got %q", got.all())
	}
}

func TestAPortThatAnswersIsNotSyslog(t *testing.T) {
	fails(t, open(t, "syslog+tcp://"+serve(t, answer(200, ""))), true, "check the port")
}
