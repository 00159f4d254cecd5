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

// decodeID returns a UUID in its usual form, and any other id as it is. It is not
// sure of base64 without its padding, since one in sixteen other ids of 22 letters
// is valid base64 by chance.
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

// readID decodes unpadded base64 only if every id of that length in the file decodes.
func readID(text string, wholeFile conventionsFunc) (string, error) {
	id, sure := decodeID(text)
	if sure {
		return id, nil
	}
	c, err := wholeFile()
	if err != nil || c.notBase64 {
		return text, err
	}
	return id, nil
}

func (c *conventions) observeID(text string) {
	if _, sure := decodeID(text); sure && len(text) == 22 {
		c.notBase64 = true
	}
}
