package warehouse

import (
	"testing"
	"time"
)

var times = map[string]string{
	"2024-03-10":                        "2024-03-10T00:00:00Z",
	"2024-03-10 02:30":                  "2024-03-10T02:30:00Z",
	"2024-03-10 02:30:00.123456789":     "2024-03-10T02:30:00.123456789Z",
	"2024-03-10 02:30:00+00":            "2024-03-10T02:30:00Z",
	"2024-03-10T02:30:00-0800":          "2024-03-10T10:30:00Z",
	"2024-03-10 02:30:00.5 +0300 EAT":   "2024-03-09T23:30:00.5Z",
	"1800-01-01 00:00:00-07:52:58":      "1800-01-01T07:52:58Z",
	"1710037800":                        "2024-03-10T02:30:00Z",
	"1710037800.25":                     "2024-03-10T02:30:00.25Z",
	"1710037800123":                     "2024-03-10T02:30:00.123Z",
	"1.710037800123e+12":                "2024-03-10T02:30:00.123Z",
	"1710037800123456":                  "2024-03-10T02:30:00.123456Z",
	"1710037800123456789":               "2024-03-10T02:30:00.123456789Z",
	"-1.5":                              "1969-12-31T23:59:58.5Z",
	"9999-12-31 23:59:59-01":            "",
	"10000-01-01 00:00:00+00":           "",
	"0000-12-31":                        "",
	"0044-03-15 00:00:00+00 BC":         "",
	"0044-03-15 00:00:00 BC":            "",
	"2024-02-30":                        "",
	"2024-03-10 02:30:00 America/Sitka": "",
	"infinity":                          "",
	"":                                  "",
}

func TestTimesAreReadOrUnknown(t *testing.T) {
	for text, want := range times {
		var got string
		if at := ParseTime([]byte(text)); !at.IsZero() {
			got = at.Format(time.RFC3339Nano)
		}
		if got != want {
			t.Errorf("%q is %q, want %q", text, got, want)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	for text := range times {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		at := ParseTime(text)
		if again := ParseTime(at.AppendFormat(nil, time.RFC3339Nano)); !again.Equal(at) {
			t.Errorf("%q is %v, which reads as %v", text, at, again)
		}
	})
}
