package export

import (
	"encoding/base64"
	"regexp"
	"strings"

	"github.com/google/uuid"

	"github.com/auditfeed/auditfeed/source"
)

// uuidLiteral matches the ways that SQL tools wrap 16 bytes in hex.
var uuidLiteral = regexp.MustCompile(`(?i)^(?:\\x|0x|x'|urn:uuid:)([0-9a-f-]{32,36})'?$`)

var urlToStandard = strings.NewReplacer("-", "+", "_", "/")

// decodeID returns a UUID in its usual form, and any other id as it is. Base64
// without its padding is not sure: one in sixteen ids of 22 letters looks like it.
func decodeID(text string) (id string, sure bool) {
	switch len(text) {
	case 22, 24:
		raw, err := base64.RawStdEncoding.Strict().DecodeString(urlToStandard.Replace(strings.TrimSuffix(text, "==")))
		if err == nil && len(raw) == 16 {
			return uuid.UUID(raw).String(), len(text) == 24
		}
	case 32, 36:
		if id, err := uuid.Parse(text); err == nil {
			return id.String(), true
		}
	}
	if m := uuidLiteral.FindStringSubmatch(text); m != nil && uuid.Validate(m[1]) == nil {
		text = m[1]
	}
	return source.DSID(text), true
}

func readID(text string, others witness) (string, error) {
	id, sure := decodeID(text)
	if sure {
		return id, nil
	}
	e, err := others()
	if err != nil || e.otherID {
		return text, err
	}
	return id, nil
}

func (e *evidence) noteID(text string) {
	if _, sure := decodeID(text); sure && len(text) == 22 {
		e.otherID = true
	}
}
