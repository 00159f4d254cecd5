// Package broker starts Kafka for tests: Apache Kafka itself when testenv.Real,
// and otherwise kfake, which speaks the same protocol but fences differently.
package broker

import (
	"crypto/rand"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/testenv"
)

var shared = sync.OnceValues(func() ([]string, error) {
	if !testenv.Real() {
		c, err := kfake.NewCluster(kfake.NumBrokers(1))
		if err != nil {
			return nil, err
		}
		testenv.AtExit(c.Close)
		return c.ListenAddrs(), nil
	}
	if addrs := os.Getenv("TESTENV_KAFKA"); addrs != "" {
		return strings.Split(addrs, ","), nil
	}
	c, err := Start(Options{})
	if err != nil {
		return nil, err
	}
	testenv.AtExit(c.Stop)
	return c.Addrs(), nil
})

// Addrs returns the broker that a package's tests share, each with a feed of its
// own. TESTENV_KAFKA names a real one that is already running.
func Addrs(t testing.TB) []string {
	t.Helper()
	addrs, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	return addrs
}

// Feed returns a name that no other test uses.
func Feed() string { return "t" + strings.ToLower(rand.Text()[:10]) }

// Client connects to addrs, or to the shared broker.
func Client(t testing.TB, addrs ...string) *kafka.Client {
	t.Helper()
	if len(addrs) == 0 {
		addrs = Addrs(t)
	}
	c, err := kafka.New(kafka.Config{Brokers: addrs})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}
