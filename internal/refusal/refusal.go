// Package refusal marks the errors that trying again cannot cure, and carries
// their fix to the operator. Adapters classify their errors once, by type or
// code; every other error is taken to be transient, and is retried.
package refusal

import "errors"

// Error is a cause and its fix. Neither holds a secret or a cell's value.
type Error struct {
	Cause error
	Fix   string
	// Setting is true if the fault is in the settings, credentials, grants or
	// input (exit code 2), and false if it is in the feed's state (exit code 3).
	Setting bool
}

func (e *Error) Error() string {
	if e.Fix == "" {
		return e.Cause.Error()
	}
	return e.Cause.Error() + "; " + e.Fix
}

func (e *Error) Unwrap() error { return e.Cause }

// Setting refuses a setting, a credential, a grant or an input file.
func Setting(cause error, fix string) error {
	return &Error{Cause: cause, Fix: fix, Setting: true}
}

// State refuses to go on from the state that a feed is in.
func State(cause error, fix string) error {
	return &Error{Cause: cause, Fix: fix}
}

// Is reports whether err wraps a refusal.
func Is(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok
}
