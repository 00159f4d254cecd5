package keyed_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/keyed"
	"github.com/auditfeed/auditfeed/internal/refusal"
)

const secret = "0123456789abcdef0123456789abcdef"

func key(t *testing.T, text string) *keyed.Key {
	t.Helper()
	k, err := keyed.New([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return k
}

// The wanted values are from: printf 'value:EMEA' | openssl dgst -sha256 -hmac KEY
func TestHashesAgreeWithOpenSSL(t *testing.T) {
	k := key(t, secret+"\r\n")
	for got, want := range map[string]string{
		k.Hash("value", "EMEA"): "hmac:b814e803a3050f3f2bcd7e28af775895",
		k.Hash("actor", "EMEA"): "hmac:48785d79cdfc009ca8d8f85a48e41324",
		k.SourceDigest("abc"):   "hmac:a8566335:2c3181a5f09f08c28d27202c25cf15e6de63603fe4dff4975b90e69ecc3bedbd",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestADigestUnderAnotherKeyIsNeitherAMatchNorAMismatch(t *testing.T) {
	k, other := key(t, secret), key(t, "another "+secret)
	for i, c := range []struct {
		key           *keyed.Key
		published     string
		same, canTell bool
	}{
		{nil, "abc", true, true},
		{k, "abc", true, true},
		{k, "abd", false, true},
		{k, k.SourceDigest("abc"), true, true},
		{k, k.SourceDigest("abd"), false, true},
		{other, k.SourceDigest("abc"), false, false},
		{nil, k.SourceDigest("abc"), false, false},
	} {
		if same, canTell := c.key.Matches(c.published, "abc"); same != c.same || canTell != c.canTell {
			t.Errorf("case %d: same %t, can tell %t", i, same, canTell)
		}
	}
}

func TestAShortKeyIsRefusedAndNoKeyIsPrinted(t *testing.T) {
	if _, err := keyed.New([]byte("hunter2" + strings.Repeat(" ", 20))); !refusal.Is(err) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
	if text := fmt.Sprintf("%+v", key(t, secret)); strings.Contains(text, secret) {
		t.Error(text)
	}
}
