// Package opensearch runs a real OpenSearch for tests. A package that calls Addr
// needs testenv.Main as its TestMain.
package opensearch

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
)

var shared = sync.OnceValues(start)

// Addr returns HOST:PORT of a node that the process's tests share. It speaks
// plain HTTP and wants no password. The test is skipped unless testenv.Real.
func Addr(t testing.TB) string {
	t.Helper()
	testenv.NeedReal(t, "OpenSearch")
	addr, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	return addr
}

// OpenSearch does not run as root, and the user that root hands it to may not be
// able to read root's cache. So each run has a copy, of hard links if it can.
const prepare = `cp -al "$1/env" env 2>/dev/null || { rm -rf env; cp -a "$1/env" env; }
cd env/libexec/opensearch
cp config/log4j2.properties ../../..
rm -rf config logs
mkdir config logs data plugins tmp
mv ../../../log4j2.properties config
touch config/opensearch.yml
printf '%s\n' -Xms384m -Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.io.tmpdir=tmp -javaagent:agent/opensearch-agent.jar >config/jvm.options
chmod 755 "$2"
[ "$(id -u)" != 0 ] || chown -R 65534 config logs data tmp`

func start() (addr string, err error) {
	installed, err := testenv.Install("opensearch")
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "opensearch")
	if err != nil {
		return "", err
	}
	testenv.AtExit(func() { _ = os.RemoveAll(dir) })
	cmd := exec.Command("bash", "-ec", prepare, "prepare", installed, dir)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("copy OpenSearch: %w: %s", err, out)
	}
	port, err := testenv.FreePort()
	if err != nil {
		return "", err
	}
	home := filepath.Join(dir, "env", "libexec", "opensearch")
	args := []string{
		filepath.Join(home, "bin", "opensearch"), "-Ediscovery.type=single-node", "-Enetwork.host=127.0.0.1", fmt.Sprint("-Ehttp.port=", port),
		"-Etransport.port=0", "-Ecluster.routing.allocation.disk.threshold_enabled=false",
	}
	if os.Geteuid() == 0 {
		args = append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep"}, args...)
	}
	cmd = exec.Command(args[0], args[1:]...)
	cmd.Dir = home
	cmd.Env = []string{"PATH=/usr/bin:/bin", "OPENSEARCH_JAVA_HOME=" + filepath.Join(dir, "env", "lib", "jvm"), "OPENSEARCH_TMPDIR=" + filepath.Join(home, "tmp")}
	addr = fmt.Sprint("127.0.0.1:", port)
	return addr, testenv.StartServer(cmd, addr, testenv.AtExit)
}
