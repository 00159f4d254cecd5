package pg

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/auditfeed/auditfeed/testenv"
)

// The superuser needs no password, and every other role does.
const hba = `host all postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
`

// Server is a PostgreSQL of its own, on loopback. It is not for concurrent use.
type Server struct {
	// URL is the superuser's, for the database postgres. It outlasts a Restart.
	URL string
	// Bin is the folder that holds psql and the other programs.
	Bin string

	dir     string
	args    []string
	process *testenv.Process
}

// Start makes and starts a server, with fsync off and then any settings, such as
// "wal_level=logical". The caller must Close it.
func Start(settings ...string) (*Server, error) {
	installed, err := testenv.Install("postgres")
	if err != nil {
		return nil, err
	}
	// The server's user may not be able to enter the cache that holds the link.
	bin, err := filepath.EvalSymlinks(filepath.Join(installed, "bin"))
	if err != nil {
		return nil, err
	}
	port, err := testenv.FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "auditfeed-pg-")
	if err != nil {
		return nil, err
	}
	s := &Server{
		URL: fmt.Sprintf("postgres://postgres@127.0.0.1:%d/postgres?sslmode=disable", port),
		Bin: bin, dir: dir, args: []string{"-D", dir, "-p", strconv.Itoa(port)},
	}
	for _, setting := range append([]string{
		"listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200",
		"fsync=off", "full_page_writes=off", "max_locks_per_transaction=256",
	}, settings...) {
		s.args = append(s.args, "-c", setting)
	}
	err = s.initdb()
	if err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) initdb() error {
	if err := chownToServerUser(s.dir); err != nil {
		return err
	}
	cmd := s.command("initdb", "-D", s.dir, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return os.WriteFile(filepath.Join(s.dir, "pg_hba.conf"), []byte(hba), 0o600)
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.Bin, program), args...)
	cmd.Dir = s.dir
	dropRoot(cmd)
	return cmd
}

// Restart stops the server if it runs, starts it on the same port and data, and
// waits until it takes connections.
func (s *Server) Restart() (err error) {
	s.Stop()
	s.process, err = testenv.Start(s.command("postgres", s.args...))
	if err != nil {
		return err
	}
	limit := time.After(5 * time.Minute)
	for {
		err = run(s.URL)
		if err == nil {
			return nil
		}
		select {
		case <-s.process.Done():
			return fmt.Errorf("postgres ended as it started:\n%s", s.process.Output())
		case <-limit:
			return fmt.Errorf("postgres takes no connection: %w\n%s", err, s.process.Output())
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// Stop ends every session and shuts the server down, keeping its data.
func (s *Server) Stop() { s.shutDown(syscall.SIGINT) }

// Close stops the server at once and deletes its data.
func (s *Server) Close() {
	s.shutDown(syscall.SIGQUIT)
	_ = os.RemoveAll(s.dir) // it is a temporary folder
}

func (s *Server) shutDown(sig os.Signal) {
	if s.process != nil {
		s.process.Signal(sig)
		s.process.Wait()
		s.process = nil
	}
}
