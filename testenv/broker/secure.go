package broker

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/testenv"
)

// Authority signs certificates for 127.0.0.1.
type Authority struct {
	// File holds its own certificate.
	File string

	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewAuthority returns one that nothing trusts yet.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	a := new(Authority)
	a.cert, a.key = a.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	a.File = writePEM(t, &pem.Block{Type: "CERTIFICATE", Bytes: a.cert.Raw})
	return a
}

// Issue returns a PEM file with a key and its certificate, for a server or a client.
func (a *Authority) Issue(t testing.TB, name string) string {
	t.Helper()
	cert, key := a.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{{127, 0, 0, 1}}})
	der, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	return writePEM(t, &pem.Block{Type: "PRIVATE KEY", Bytes: der}, &pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}

func (a *Authority) sign(t testing.TB, template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, signer := a.cert, a.key
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	must(t, err)
	cert, err := x509.ParseCertificate(der)
	must(t, err)
	return cert, key
}

func writePEM(t testing.TB, blocks ...*pem.Block) string {
	t.Helper()
	var text []byte
	for _, b := range blocks {
		text = append(text, pem.EncodeToMemory(b)...)
	}
	path := filepath.Join(t.TempDir(), "tls.pem")
	must(t, os.WriteFile(path, text, 0o600))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Secure is one Apache Kafka broker with ACLs, and a listener for each way of
// connecting. Root, and whoever connects without a name, may do anything.
type Secure struct {
	// Node.Addr is the plain listener.
	*Node
	Authority *Authority
	// These are addresses. SASL is over TLS, and SASLPlain is not.
	TLS, MutualTLS, SASL, SASLPlain string
}

// Root is the super user, by password, token or certificate.
const Root = "root"

// Password returns a user's password.
func Password(user string) string { return "pw-0f-" + user }

// Token returns an unsigned JWT, which the broker takes for OAUTHBEARER.
func Token(user string, expires time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":%q,"exp":%d}`, user, expires.Unix())) + "."
}

// StartSecure runs the broker until the test ends. users can sign in with PLAIN,
// and have no rights.
func StartSecure(t testing.TB, users ...string) *Secure {
	t.Helper()
	testenv.NeedReal(t, "Kafka")
	s := &Secure{Authority: NewAuthority(t)}
	const modules = "org.apache.kafka.common.security."
	plain := modules + "plain.PlainLoginModule required"
	for _, user := range append(users, Root) {
		plain += fmt.Sprintf(" user_%s=%q", user, Password(user))
	}
	opts := Options{Configure: func(_ *Node, p map[string]string) {
		for _, l := range []struct {
			name, protocol string
			addr           *string
		}{{"TLS", "SSL", &s.TLS}, {"MUTUAL", "SSL", &s.MutualTLS}, {"SASL", "SASL_SSL", &s.SASL}, {"SASLPLAIN", "SASL_PLAINTEXT", &s.SASLPlain}} {
			port, err := testenv.FreePort()
			must(t, err)
			*l.addr = loopback(port)
			p["listeners"] += "," + l.name + "://" + *l.addr
			p["advertised.listeners"] += "," + l.name + "://" + *l.addr
			p["listener.security.protocol.map"] += "," + l.name + ":" + l.protocol
		}
		p["ssl.keystore.type"], p["ssl.keystore.location"] = "PEM", s.Authority.Issue(t, "broker")
		p["ssl.truststore.type"], p["ssl.truststore.location"] = "PEM", s.Authority.File
		p["listener.name.mutual.ssl.client.auth"] = "required"

		p["listener.name.saslplain.sasl.enabled.mechanisms"] = "PLAIN"
		p["listener.name.saslplain.plain.sasl.jaas.config"] = plain + ";"
		p["listener.name.sasl.sasl.enabled.mechanisms"] = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"
		p["listener.name.sasl.plain.sasl.jaas.config"] = plain + ";"
		p["listener.name.sasl.scram-sha-256.sasl.jaas.config"] = modules + "scram.ScramLoginModule required;"
		p["listener.name.sasl.scram-sha-512.sasl.jaas.config"] = modules + "scram.ScramLoginModule required;"
		p["listener.name.sasl.oauthbearer.sasl.jaas.config"] = modules + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`

		p["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
		p["super.users"] = strings.Join([]string{"User:ANONYMOUS", "User:" + Root, "User:CN=" + Root}, ";")
	}}
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
		opts.FormatArgs = append(opts.FormatArgs, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, Root, Password(Root)))
	}
	c, err := Start(opts)
	must(t, err)
	t.Cleanup(c.Stop)
	s.Node = c.Nodes[0]
	for _, addr := range []string{s.TLS, s.MutualTLS, s.SASL, s.SASLPlain} {
		must(t, s.Process.AwaitPort(addr))
	}
	return s
}
