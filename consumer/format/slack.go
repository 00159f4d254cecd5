package format

import (
	"regexp"
	"strings"

	"github.com/auditfeed/auditfeed/internal/inert"
	"github.com/auditfeed/auditfeed/schemas"
)

// Slack splits or cuts a message of more than 4,000 characters.
const slackLength = 3500

var (
	// These three are all that Slack needs escaped to rule out mentions and links.
	slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	// Services that copy Slack's webhook also obey a bare @channel. An @ inside
	// a word is an email address, which should survive copying.
	bareMention = regexp.MustCompile(`\B@|@(channel|here|everyone|all)\b`)
)

func appendSlack(dst []byte, e *schemas.Event, _ Options) ([]byte, error) {
	d := Describe(e)
	text := inert.Clip(summary(e, d), slackLength) + "\n" + d.Time.Format("2006-01-02 15:04:05 UTC") + " · " + shortName(e.Feed) + " · " + shortName(e.EventID)
	if e.Edit != nil && strings.HasPrefix(value(e.Edit.URL), "https://") {
		text += "\n" + shortProse(*e.Edit.URL)
	}
	text = bareMention.ReplaceAllString(text, "@\u200b$1")
	return appendDocument(dst, struct {
		Text        string `json:"text"`
		Markup      bool   `json:"mrkdwn"`
		LinkNames   bool   `json:"link_names"`
		UnfurlLinks bool   `json:"unfurl_links"`
		UnfurlMedia bool   `json:"unfurl_media"`
	}{Text: slackEscapes.Replace(text)})
}
