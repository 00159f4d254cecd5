package databricks

import (
	"context"
	"fmt"
	"io"

	"github.com/apache/thrift/lib/go/thrift"
)

// The driver's generated Thrift types are internal to it, so messages are
// handled as trees. A value is a bool, int8, int16, int32, int64, float64,
// string, fields, list or pairs.
type (
	fields map[int16]any
	list   struct {
		of    thrift.TType
		items []any
	}
	thriftMap struct {
		key, value thrift.TType
		items      [][2]any
	}
)

// Field numbers of Hive's TCLIService and of Databricks' additions to it.
const (
	fHandle = 1 // of a request about a session or an operation
	fStatus = 1 // of every response

	fStatusCode, fStatusMessage = 1, 5

	fClientProtocol, fSessionConf   = 1, 4 // OpenSession
	fServerProtocol, fSessionHandle = 2, 3

	fStatement, fCanDownload    = 2, 1283 // ExecuteStatement
	fOperation, fDirectResults  = 2, 1281
	fDirectStatus               = 1
	fState, fSQLState, fMessage = 2, 3, 5 // GetOperationStatus
	fDisplayMessage             = 1281

	fSchema = 2 // GetResultSetMetadata

	fMaxRows            = 3 // FetchResults
	fHasMore, fRowSet   = 2, 3
	fStartRow, fColumns = 1, 3
	fRows               = 2
	fValues, fNulls     = 1, 2
)

const (
	statusError = int32(3)

	stateRunning, stateFinished, stateError = int32(1), int32(2), int32(5)

	hiveV10, sparkV8 = int32(9), int32(42248)
)

func success() fields { return fields{fStatus: fields{fStatusCode: int32(0)}} }

func failure(message string) fields {
	return fields{fStatus: fields{fStatusCode: statusError, fStatusMessage: message}}
}

func (f fields) failed() bool { return f.at(fStatus)[fStatusCode] == statusError }

// at follows a path of nested structs. A missing one is empty.
func (f fields) at(path ...int16) fields {
	for _, id := range path {
		f, _ = f[id].(fields)
	}
	return f
}

// guid returns the id in a session's or an operation's handle.
func (f fields) guid() string {
	id, _ := f.at(1)[1].(string)
	return id
}

// message is a call, whose body holds the request in field 1, or a reply, whose
// body holds the response in field 0.
type message struct {
	method string
	kind   thrift.TMessageType
	seq    int32
	body   fields
}

func decode(ctx context.Context, r io.Reader) (m message, err error) {
	p := thrift.NewTBinaryProtocolConf(thrift.NewStreamTransportR(r), nil)
	m.method, m.kind, m.seq, err = p.ReadMessageBegin(ctx)
	if err != nil {
		return m, err
	}
	m.body, err = readStruct(ctx, p)
	return m, err
}

func readStruct(ctx context.Context, p thrift.TProtocol) (fields, error) {
	f := fields{}
	for {
		_, t, id, err := p.ReadFieldBegin(ctx)
		if err != nil || t == thrift.STOP {
			return f, err
		}
		f[id], err = read(ctx, p, t)
		if err != nil {
			return nil, err
		}
	}
}

func read(ctx context.Context, p thrift.TProtocol, t thrift.TType) (any, error) {
	switch t {
	case thrift.BOOL:
		return p.ReadBool(ctx)
	case thrift.BYTE:
		return p.ReadByte(ctx)
	case thrift.I16:
		return p.ReadI16(ctx)
	case thrift.I32:
		return p.ReadI32(ctx)
	case thrift.I64:
		return p.ReadI64(ctx)
	case thrift.DOUBLE:
		return p.ReadDouble(ctx)
	case thrift.STRING:
		return p.ReadString(ctx)
	case thrift.STRUCT:
		return readStruct(ctx, p)
	case thrift.LIST:
		of, n, err := p.ReadListBegin(ctx)
		l := list{of, make([]any, n)}
		for i := 0; i < n && err == nil; i++ {
			l.items[i], err = read(ctx, p, of)
		}
		return l, err
	case thrift.MAP:
		key, value, n, err := p.ReadMapBegin(ctx)
		m := thriftMap{key, value, make([][2]any, n)}
		for i := 0; i < n && err == nil; i++ {
			m.items[i][0], err = read(ctx, p, key)
			if err == nil {
				m.items[i][1], err = read(ctx, p, value)
			}
		}
		return m, err
	}
	return nil, fmt.Errorf("unexpected Thrift type %v", t)
}

// encode writes to memory, which cannot fail.
func (m message) encode(ctx context.Context) []byte {
	buffer := thrift.NewTMemoryBuffer()
	p := thrift.NewTBinaryProtocolConf(buffer, nil)
	_ = p.WriteMessageBegin(ctx, m.method, m.kind, m.seq)
	write(ctx, p, m.body)
	return buffer.Bytes()
}

func write(ctx context.Context, p thrift.TProtocol, value any) {
	switch v := value.(type) {
	case bool:
		_ = p.WriteBool(ctx, v)
	case int8:
		_ = p.WriteByte(ctx, v)
	case int16:
		_ = p.WriteI16(ctx, v)
	case int32:
		_ = p.WriteI32(ctx, v)
	case int64:
		_ = p.WriteI64(ctx, v)
	case float64:
		_ = p.WriteDouble(ctx, v)
	case string:
		_ = p.WriteString(ctx, v)
	case fields:
		for id, field := range v {
			_ = p.WriteFieldBegin(ctx, "", typeOf(field), id)
			write(ctx, p, field)
		}
		_ = p.WriteFieldStop(ctx)
	case list:
		_ = p.WriteListBegin(ctx, v.of, len(v.items))
		for _, item := range v.items {
			write(ctx, p, item)
		}
	case thriftMap:
		_ = p.WriteMapBegin(ctx, v.key, v.value, len(v.items))
		for _, item := range v.items {
			write(ctx, p, item[0])
			write(ctx, p, item[1])
		}
	}
}

func typeOf(value any) thrift.TType {
	switch value.(type) {
	case bool:
		return thrift.BOOL
	case int8:
		return thrift.BYTE
	case int16:
		return thrift.I16
	case int32:
		return thrift.I32
	case int64:
		return thrift.I64
	case float64:
		return thrift.DOUBLE
	case string:
		return thrift.STRING
	case fields:
		return thrift.STRUCT
	case list:
		return thrift.LIST
	case thriftMap:
		return thrift.MAP
	}
	panic(fmt.Sprintf("%T is not a Thrift value", value))
}
