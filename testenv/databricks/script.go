package databricks

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"
)

// Result is a script's answer to a statement. A cell is nil, a string, an int64
// or a []byte, and a column's first cell that is not nil gives its type.
type Result struct {
	Columns []string
	Rows    [][]any
}

// SQLError is a failed statement, as Databricks reports one.
type SQLError struct{ Class, Text, State string }

func (e *SQLError) Error() string {
	return fmt.Sprintf("[%s] %s SQLSTATE: %s", e.Class, e.Text, e.State)
}

// Script returns an Engine that has run answer every statement.
func Script(run func(ctx context.Context, statement string) (Result, error)) Engine {
	return &script{run: run, outcomes: map[string]*outcome{}}
}

type script struct {
	run func(context.Context, string) (Result, error)

	mu       sync.Mutex
	handles  int
	outcomes map[string]*outcome
}

type outcome struct {
	Result
	err  error
	next int
}

func (s *script) call(ctx context.Context, method string, request fields) (fields, error) {
	var ran outcome
	if method == "ExecuteStatement" {
		ran.Result, ran.err = s.run(ctx, request[fStatement].(string))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	response, id := success(), request.at(fHandle).guid()
	o := s.outcomes[id]
	switch {
	case method == "OpenSession":
		response[fSessionHandle] = s.newHandle()
	case method == "CloseSession":
	case method == "ExecuteStatement":
		handle := s.newHandle()
		handle[2], handle[3] = int32(0), true // a statement, with a result
		s.outcomes[handle.guid()] = &ran
		response[fOperation] = handle
	case o == nil:
		return failure("Invalid OperationHandle"), nil
	case method == "GetOperationStatus" && o.err != nil:
		response[fState], response[fMessage] = stateError, o.err.Error()
		if failed, ok := errors.AsType[*SQLError](o.err); ok {
			response[fSQLState] = failed.State
		}
	case method == "GetOperationStatus":
		response[fState] = stateFinished
	case method == "GetResultSetMetadata":
		response[fSchema] = o.schema()
	case method == "FetchResults":
		response[fRowSet] = o.page(int(request[fMaxRows].(int64)))
	default: // close or cancel
		delete(s.outcomes, id)
	}
	return response, nil
}

func (s *script) newHandle() fields {
	s.handles++
	return fields{1: fields{1: fmt.Sprintf("%016d", s.handles), 2: "secret"}}
}

// wireType is how Thrift describes and carries a column.
type wireType struct {
	id     int32 // TTypeId
	member int16 // of the union TColumn
	zero   any
}

func (o *outcome) typeOf(column int) wireType {
	for _, row := range o.Rows {
		switch row[column].(type) {
		case int64:
			return wireType{4, 5, int64(0)}
		case []byte:
			return wireType{9, 8, ""}
		case string:
			return wireType{7, 7, ""}
		}
	}
	return wireType{7, 7, ""}
}

func (o *outcome) schema() fields {
	columns := list{of: thrift.STRUCT}
	for i, name := range o.Columns {
		primitive := fields{1: fields{1: o.typeOf(i).id}}
		columns.items = append(columns.items, fields{1: name, 2: fields{1: list{thrift.STRUCT, []any{primitive}}}, 3: int32(i + 1)})
	}
	return fields{1: columns}
}

func (o *outcome) page(size int) fields {
	rows := o.Rows[o.next:min(o.next+size, len(o.Rows))]
	o.next += len(rows)
	columns := list{of: thrift.STRUCT}
	for i := range o.Columns {
		wire := o.typeOf(i)
		v := columnBuilder{values: list{of: typeOf(wire.zero)}}
		for _, row := range rows {
			switch cell := row[i].(type) {
			case nil:
				v.add(wire.zero, true)
			case []byte:
				v.add(string(cell), false)
			default:
				v.add(cell, false)
			}
		}
		columns.items = append(columns.items, fields{wire.member: fields{fValues: v.values, fNulls: string(v.nulls)}})
	}
	return fields{fRows: list{of: thrift.STRUCT}, fColumns: columns}
}
