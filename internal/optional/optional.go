// Package optional holds a value that may be absent, without the allocation that
// a pointer costs.
package optional

// Value is absent unless OK. The zero Value is absent.
type Value[T any] struct {
	V  T
	OK bool
}

// Of returns a Value that is present.
func Of[T any](v T) Value[T] { return Value[T]{V: v, OK: true} }

// Or returns o if it is present, and otherwise other.
func (o Value[T]) Or(other Value[T]) Value[T] {
	if o.OK {
		return o
	}
	return other
}

// Pointer returns the address of o's own value, or nil if that is absent.
func (o *Value[T]) Pointer() *T {
	if o.OK {
		return &o.V
	}
	return nil
}
