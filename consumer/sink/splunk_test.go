package sink_test

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/testenv/hec"
	"github.com/auditfeed/auditfeed/testenv/samples"
)

func standInPlace(t *testing.T, s *hec.StandIn) place {
	s.Token = hush
	return place{url: "splunk+http://" + serve(t, s.ServeHTTP) + "?token=" + hush, read: func() (events []string) {
		for _, e := range s.Indexed() {
			events = append(events, string(e.Event))
		}
		return events
	}}
}

func splunkPlace(t *testing.T) place { return standInPlace(t, &hec.StandIn{}) }

func receiverPlace(t *testing.T) place {
	addr, received := hec.Receiver(t)
	return place{url: "splunk+http://token@" + addr + "/services/collector/event", read: func() (events []string) {
		for _, r := range received() {
			events = append(events, gjson.GetBytes(r, "event").Raw)
		}
		return events
	}}
}

func TestHECRefusesEvent75AndTheRestArrive(t *testing.T) {
	for _, allOrNothing := range []bool{false, true} {
		p, events := standInPlace(t, &hec.StandIn{Refuse: hush, AllOrNothing: allOrNothing}), samples.Edits(100)
		events[75] = samples.Edit(76, hush)
		writeRejecting(t, p.open(t), events, 75)
		want := append(events[:75:75], events[76:]...)
		if !allOrNothing {
			want = append(events[:75:75], want...)
		}
		p.expect(t, want)
	}
}

func TestHECGetsSmallRequestsAndRejectsOnlyAnEventTooLargeAlone(t *testing.T) {
	p, events := splunkPlace(t), samples.Edits(2000)
	events[1500] = samples.Edit(1501, strings.Repeat("x", 2<<20))
	writeRejecting(t, p.open(t), events, 1500)
	if n := len(p.read()); n != 1999 {
		t.Errorf("%d events arrived", n)
	}
}

func TestWriteWaitsForHECsIndexer(t *testing.T) {
	p := standInPlace(t, &hec.StandIn{Acknowledge: true})
	write(t, p.open(t), samples.Edits(3)...)
	p.expect(t, samples.Edits(3))
}

func TestHECEventsAreDatedAtTheSource(t *testing.T) {
	standIn := &hec.StandIn{}
	write(t, place{url: standInPlace(t, standIn).url + "&index=audit", options: sink.Options{Format: "cef"}}.open(t), samples.Edits(1)...)
	if e := standIn.Indexed()[0]; e.Time != "1773756301.123" || e.Index != "audit" || e.SourceType != "auditfeed:cef" || !strings.HasPrefix(string(e.Event), `"CEF:0|`) {
		t.Errorf("%+v", e)
	}
}

func TestHECRepliesAreToldApart(t *testing.T) {
	url := splunkPlace(t).url
	fails(t, open(t, url+"-old"), true, "invalid token")
	fails(t, open(t, url+"&index=other"), true, "incorrect index")
	replying := func(status int, body string) sink.Sink {
		return open(t, "splunk+http://"+hush+"@"+serve(t, answer(status, body)))
	}
	write(t, replying(200, `{"code":24}`), samples.Edits(1)...)
	fails(t, replying(200, "<html>Sign in</html>"), false, "not HEC's")
	fails(t, replying(200, `{"text":"Success"}`), false, "not HEC's")
	fails(t, replying(400, "Bad Request"), true, "400")
	fails(t, replying(429, `{"code":26}`), false, "429")
	fails(t, replying(500, `{"text":"`+hush+`","code":8}`), false, "code 8")
	fails(t, replying(503, `{"code":9}`), false, "503")
}
