package testenv

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
)

// Process is a peer or a binary under test, with its output kept for failures.
type Process struct {
	Cmd *exec.Cmd

	done chan struct{}
	mu   sync.Mutex
	out  bytes.Buffer
}

// Start runs cmd. On Linux it dies with the test process, however that ends.
// Whichever of its stdout and stderr is not set goes to Output.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{Cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = p
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p
	}
	cmd.WaitDelay = time.Second
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// The kernel ties the child to the thread that started it.
		runtime.LockOSThread()
		defer close(p.done)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // Wait below reports the exit code
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	return p, nil
}

func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out.Write(b)
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out.String()
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns the exit code, or -1 if a signal ended the process.
func (p *Process) Wait() int {
	<-p.done
	return p.Cmd.ProcessState.ExitCode()
}

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.Cmd.Process.Signal(sig) }

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.done
}

// AwaitPort waits until the process listens on addr.
func (p *Process) AwaitPort(addr string) error {
	limit := time.After(5 * time.Minute)
	for {
		if c, err := net.DialTimeout("tcp", addr, time.Second); err == nil {
			return c.Close()
		}
		select {
		case <-p.done:
			return fmt.Errorf("%s ended before it listened on %s:\n%s", p.Cmd.Path, addr, p.Output())
		case <-limit:
			return fmt.Errorf("%s does not listen on %s:\n%s", p.Cmd.Path, addr, p.Output())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// StartServer runs cmd, and waits until it listens on addr. cleanup is given the
// function that kills it: pass AtExit, or a test's Cleanup.
func StartServer(cmd *exec.Cmd, addr string, cleanup func(func())) error {
	p, err := Start(cmd)
	if err != nil {
		return err
	}
	cleanup(p.Kill)
	return p.AwaitPort(addr)
}

var atExit struct {
	sync.Mutex
	stops []func()
}

// AtExit has Main call stop. It is for a peer that a package's tests share.
func AtExit(stop func()) {
	atExit.Lock()
	defer atExit.Unlock()
	atExit.stops = append(atExit.stops, stop)
}

// Main is the TestMain of every package that uses a shared peer.
func Main(m *testing.M) {
	m.Run()
	atExit.Lock()
	defer atExit.Unlock()
	for _, stop := range slices.Backward(atExit.stops) {
		stop()
	}
	atExit.stops = nil
}
