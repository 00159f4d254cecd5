//go:build !unix

package pg

import "os/exec"

func chownToServerUser(string) error { return nil }

func dropRoot(*exec.Cmd) {}
