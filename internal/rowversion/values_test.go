package rowversion

import (
	"testing"

	"github.com/auditfeed/auditfeed/internal/optional"
)

func TestAWarehouseMaySpellAValueInItsOwnWay(t *testing.T) {
	for _, c := range []struct {
		logged, stored, valueType string
		same                      bool
	}{
		{"1200.5", "1200.50", "number", true},
		{"1.2e3", "1200", "", true},
		{"-0.0", "0", "", true},
		{"0.05", "5E-2", "", true},
		{"9007199254740993", "9007199254740992", "number", false},
		{"120", "12", "number", false},
		{"-1", "1", "number", false},
		{"1.0", "1", "text", false},
		{"true", "1", "boolean", true},
		{"true", "0", "boolean", false},
		{"2026-03-17T15:00:00.000+01:00", "2026-03-17T14:00:00Z", "datetime", true},
		{"2026-03-17 14:00:00", "2026-03-17T14:00:01Z", "datetime", false},
		{"1773705600000", "2026-03-17", "datetime", true},
		{`{"a":1, "b":[]}`, `{"b":[],"a":1}`, "variant", true},
		{`{"a":1}`, `{"a":2}`, "variant", false},
	} {
		if SameValue(optional.Of(c.logged), optional.Of(c.stored), c.valueType) != c.same {
			t.Errorf("%+v", c)
		}
	}
}
