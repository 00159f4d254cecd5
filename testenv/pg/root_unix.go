//go:build unix

package pg

import (
	"os"
	"os/exec"
	"syscall"
)

// PostgreSQL refuses to run as root, so root runs it as nobody.
const nobody = 65534

func chownToServerUser(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobody, nobody)
}

func dropRoot(cmd *exec.Cmd) {
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
}
