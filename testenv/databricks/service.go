package databricks

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/apache/thrift/lib/go/thrift"
)

// Engine runs SQL, and speaks Hive's Thrift service as Spark does.
type Engine interface {
	call(ctx context.Context, method string, request fields) (fields, error)
}

// Fault is how one statement goes wrong. The zero Fault does nothing.
type Fault struct {
	// Fail is the message of an error that replaces the result.
	Fail, SQLState string
	// Hang keeps the statement running until it is cancelled.
	Hang bool
	// After is how many rows come before the result goes wrong in one of these ways:
	After  int
	End    bool // it ends, with no error
	Repeat bool // those rows come again
	Stall  bool // the next page never comes
}

type operation struct {
	fault Fault
	sent  int64
}

// Spoil has choose pick the fault of each later statement. Nil undoes that.
func (w *Workspace) Spoil(choose func(statement string) Fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.chooseFault = choose
}

// ExpireSessions ends every session, as idleness or a restart would.
func (w *Workspace) ExpireSessions() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.sessions)
}

func (w *Workspace) serveThrift(out http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	raw, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	m, err := decode(ctx, bytes.NewReader(raw))
	if err != nil {
		http.Error(out, err.Error(), http.StatusBadRequest)
		return
	}
	// Whether closing a session starts a real warehouse is not documented, so
	// here every request does.
	if !w.admit() {
		out.Header().Set("Retry-After", "0")
		Refuse(http.StatusServiceUnavailable, "TEMPORARILY_UNAVAILABLE", "The warehouse is starting")(out, r)
		return
	}
	response, err := w.answer(ctx, m.method, m.body.at(1))
	if err != nil {
		out.Header().Set("X-Thriftserver-Error-Message", err.Error())
		out.WriteHeader(http.StatusInternalServerError)
		return
	}
	_, _ = out.Write(message{m.method, thrift.REPLY, m.seq, fields{0: response}}.encode(ctx)) // the client has gone
}

// answer bridges the differences between Hive's protocol and Databricks'.
func (w *Workspace) answer(ctx context.Context, method string, request fields) (fields, error) {
	w.mu.Lock()
	op := w.operations[request.at(fHandle).guid()]
	if method == "CloseOperation" {
		delete(w.operations, request.at(fHandle).guid())
	}
	w.mu.Unlock()
	switch {
	case method == "OpenSession":
		return w.openSession(ctx, request)
	case method == "ExecuteStatement":
		return w.execute(ctx, request)
	case method == "GetOperationStatus" && op != nil:
		return w.status(ctx, op, request)
	case method == "FetchResults" && op != nil:
		return w.fetch(ctx, op, request)
	}
	return w.engine.call(ctx, method, request)
}

func (w *Workspace) openSession(ctx context.Context, request fields) (fields, error) {
	// The driver gives its version in a field that Spark does not know, and at
	// version 0 Spark's results are in a form that the driver does not read.
	request[fClientProtocol] = hiveV10
	response, err := w.engine.call(ctx, "OpenSession", request)
	if err != nil || response.failed() {
		return response, err
	}
	response[fServerProtocol] = sparkV8
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sessions[response.at(fSessionHandle).guid()] = true
	return response, nil
}

// execute waits for the statement and answers with its status, as Databricks
// does. Otherwise the driver would sleep for a second before it asked.
func (w *Workspace) execute(ctx context.Context, request fields) (fields, error) {
	statement, _ := request[fStatement].(string)
	w.mu.Lock()
	alive, chooseFault := w.sessions[request.at(fHandle).guid()], w.chooseFault
	if alive {
		w.statements = append(w.statements, statement)
	}
	w.mu.Unlock()
	if !alive {
		return failure("Invalid SessionHandle: SessionHandle [expired]"), nil
	}
	if request[fCanDownload] == true {
		return nil, errors.New("the client asked for Cloud Fetch, which needs another host")
	}
	op := new(operation)
	if chooseFault != nil {
		op.fault = chooseFault(statement)
	}
	response, err := w.engine.call(ctx, "ExecuteStatement", request)
	if err != nil || response.failed() {
		return response, err
	}
	handle := response.at(fOperation)
	w.mu.Lock()
	w.operations[handle.guid()] = op
	w.mu.Unlock()
	status, err := w.status(ctx, op, fields{fHandle: handle})
	response[fDirectResults] = fields{fDirectStatus: status}
	return response, err
}

func (w *Workspace) status(ctx context.Context, op *operation, request fields) (fields, error) {
	status := success()
	switch {
	case op.fault.Hang:
		status[fState] = stateRunning
	case op.fault.Fail != "":
		status[fState], status[fMessage], status[fSQLState] = stateError, op.fault.Fail, op.fault.SQLState
	default:
		var err error
		status, err = w.engine.call(ctx, "GetOperationStatus", request)
		if err != nil { // a long poll
			return nil, err
		}
	}
	if text, ok := status[fMessage]; ok {
		status[fDisplayMessage] = text
	}
	return status, nil
}

// fetch numbers the pages and says whether more follow, which Spark leaves out.
func (w *Workspace) fetch(ctx context.Context, op *operation, request fields) (fields, error) {
	fault := op.fault
	if fault.Stall && op.sent >= int64(fault.After) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	response, err := w.engine.call(ctx, "FetchResults", request)
	if err != nil || response.failed() {
		return response, err
	}
	rowSet := response.at(fRowSet)
	n := countRows(rowSet)
	more := request[fMaxRows] == int64(n)
	if at := fault.After - int(op.sent); 0 <= at && at <= n {
		switch {
		case fault.End || fault.Stall:
			keepRows(rowSet, [2]int{0, at})
			more = fault.Stall
		case fault.Repeat:
			keepRows(rowSet, [2]int{0, at}, [2]int{0, n})
		}
	}
	rowSet[fStartRow], response[fHasMore] = op.sent, more
	op.sent += int64(countRows(rowSet))
	return response, nil
}

// columnsOf returns the values and null bits of each column.
func columnsOf(rowSet fields) (columns []fields) {
	all, _ := rowSet[fColumns].(list)
	for _, union := range all.items {
		for _, column := range union.(fields) {
			columns = append(columns, column.(fields))
		}
	}
	return columns
}

func countRows(rowSet fields) int {
	if columns := columnsOf(rowSet); len(columns) > 0 {
		return len(columns[0][fValues].(list).items)
	}
	return 0
}

// keepRows replaces a page's rows with the given half-open ranges of them.
func keepRows(rowSet fields, ranges ...[2]int) {
	for _, column := range columnsOf(rowSet) {
		values, nulls := column[fValues].(list), column[fNulls].(string)
		kept := columnBuilder{values: list{of: values.of}}
		for _, r := range ranges {
			for i := r[0]; i < r[1]; i++ {
				kept.add(values.items[i], i/8 < len(nulls) && nulls[i/8]&(1<<(i%8)) != 0)
			}
		}
		column[fValues], column[fNulls] = kept.values, string(kept.nulls)
	}
}

// columnBuilder builds one column of a page.
type columnBuilder struct {
	values list
	nulls  []byte
}

func (v *columnBuilder) add(value any, null bool) {
	i := len(v.values.items)
	if i%8 == 0 {
		v.nulls = append(v.nulls, 0)
	}
	if null {
		v.nulls[i/8] |= 1 << (i % 8)
	}
	v.values.items = append(v.values.items, value)
}
