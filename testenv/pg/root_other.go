//go:build !unix

package pg

import "os/exec"

func handOver(string) error { return nil }

func dropRoot(*exec.Cmd) {}
