package snowflake

import (
	"fmt"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
)

func TestURLsInTheDriversSpellings(t *testing.T) {
	for url, want := range map[string]string{
		"u@myorg-acct/db/s?token=t":                                                             "https myorg-acct.snowflakecomputing.com:443 myorg-acct db.s programmatic_access_token 1m0s",
		"u:p@xy1.eu-west-1.aws/db/s":                                                            "https xy1.eu-west-1.aws.snowflakecomputing.com:443 xy1 db.s snowflake 1m0s",
		"u:p@xy1.us-west-2/db/s/":                                                               "https xy1.snowflakecomputing.com:443 xy1 db.s snowflake 1m0s",
		"u:p@xy1/db?schema=s&region=cn-north-1":                                                 "https xy1.cn-north-1.snowflakecomputing.cn:443 xy1 db.s snowflake 1m0s",
		"u@o-a.privatelink.snowflakecomputing.com/db/s?password=p":                              "https o-a.privatelink.snowflakecomputing.com:443 o-a db.s snowflake 1m0s",
		"u:p@localhost:8080/db/s?account=a&protocol=http":                                       "http localhost:8080 a db.s snowflake 1m0s",
		"u:p@[::1]:8080?account=a&database=db&schema=s":                                         "https [::1]:8080 a db.s snowflake 1m0s",
		"u@a/db/%22a%2Fb%22?privateKey=k&loginTimeout=5":                                        `https a.snowflakecomputing.com:443 a db."a/b" snowflake_jwt 5s`,
		"a/db/s?authenticator=OAuth&tokenFilePath=/run/t":                                       "https a.snowflakecomputing.com:443 a db.s oauth 1m0s",
		"a/db/s?oauthClientId=i&oauthClientSecret=s&oauthTokenRequestUrl=https://example.com/t": "https a.snowflakecomputing.com:443 a db.s oauth_client_credentials 1m0s",
	} {
		s, err := parseURL("snowflake://" + url)
		if err != nil {
			t.Errorf("%s: %v", url, err)
		} else if got := fmt.Sprintf("%s %s:%d %s %s.%s %s %s", s.protocol, s.host, s.port, s.account, s.database, s.schema, s.method, s.loginTimeout); got != want {
			t.Errorf("%s\ngot  %s\nwant %s", url, got, want)
		}
	}
}

func TestMalformedURLsAreRefusedWithoutTheirToken(t *testing.T) {
	const token = "eyJhbGci0iJ9"
	for url, phrase := range map[string]string{
		"u:TOKEN@a:port/db/s":                            "malformed",
		"u@a/db/s?token=TOKEN%zz":                        "malformed",
		"u@a/db/s?token=TOKEN;role=r":                    "malformed",
		"u:12/TOKEN@a/db/s?warehouse=w":                  "out of place",
		"u@a/db/s?token=abc#TOKEN":                       "out of place",
		"u@a/db/s?token=abc&TOKEN":                       "not shown",
		"u@a/db/s?TOKEN==":                               "not shown",
		"u@a/db/s?tokn=TOKEN":                            "unknown parameter: tokn",
		"u@a/db/s?token=TOKEN&tracing=debug":             "unknown parameter: tracing",
		"u@a/db/s?token=TOKEN&token=TOKEN":               "repeats token",
		"u@a/db/s?token=TOKEN&token_file=f":              "more than one credential",
		"u:TOKEN@a/db/s?private_key_file=f":              "more than one credential",
		"u@a/db/s":                                       "no credentials",
		"a/db/s?token=TOKEN":                             "no user",
		"u:TOKEN@/db/s":                                  "no account",
		"u:TOKEN@localhost:1/db/s":                       "add account=",
		"u:TOKEN@localhost:70000/db/s?account=a":         "out of range",
		"u:p@localhost:1/db/s?account=a/TOKEN":           "malformed account",
		"u:TOKEN@a/db":                                   "a database and a schema",
		"u:p@a/db/s/TOKEN":                               "more than a database",
		"u:p@a/db/s?schema=TOKEN":                        "two schemas",
		"u:p@a/db/s?protocol=TOKEN":                      "unknown protocol",
		"u:p@a.snowflakecomputing.com/d/s?protocol=http": "in the clear",
		"u:p@a/db/s?login_timeout=TOKEN":                 "login_timeout",
		"u:p@a/db/s?task_history=TOKEN":                  "task_history",
		"u:p@a/db/s?authenticator=externalbrowser":       "unsupported",
		"u:p@a/db/s?private_key_passphrase=TOKEN":        "no private_key",
		"u:p@a/db/s?client_id=i":                         "no client_secret",
		"a/db/s?client_id=i&client_secret=TOKEN&token_url=http://example.com": "https token_url",
	} {
		t.Run(url, func(t *testing.T) {
			_, err := Open("snowflake://"+strings.ReplaceAll(url, "TOKEN", token), warehouse.Options{})
			wantRefusal(t, err, phrase, token)
		})
	}
}

func TestIdentityTellsAccountsAndDatabasesApart(t *testing.T) {
	identities := map[string]int{}
	for i, same := range [][]string{
		{"u:p@org-a_1/db/s", "v@ORG-A-1.privatelink.snowflakecomputing.com/DB/other?token=t&role=r", "u:p@org-a_1/%22DB%22/s"},
		{"u:p@org-staging/db/s"}, {"u:p@org-a_1/copy/s"}, {"u:p@xy1.eu-west-1/db/s"}, {"u:p@xy1.us-east-1/db/s"},
	} {
		for _, url := range same {
			identity, err := open(t, "snowflake://"+url, warehouse.Options{}).Identity(t.Context())
			identities[identity] = i
			if err != nil || len(identities) != i+1 {
				t.Fatalf("%s is %s (%v), beside %v", url, identity, err, identities)
			}
		}
	}
}

func FuzzURLIsAcceptedOrRefused(f *testing.F) {
	f.Add("u:p@localhost:8080/db/s?account=a&protocol=http")
	f.Add("u@a.b/%22d%22?schema=s&private_key_file=k")
	f.Fuzz(func(t *testing.T, rest string) {
		s, err := parseURL("snowflake://" + rest)
		if err != nil && !refusal.Is(err) || err == nil && (s.database == "" || s.account == "" || s.secret.IsZero()) {
			t.Errorf("got %+v, %v", s, err)
		}
	})
}
