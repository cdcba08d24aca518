package ovsdb

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Forever is the Remaining time of a wait without a timeout.
const Forever = time.Duration(math.MaxInt64)

// Past maxResultBytes a transaction may select each table only once more. So a
// backup of any size works, but selecting one table over and over does not.
const maxResultBytes = 128 << 20

const typicalResultBytes = 64

var errBlocked = errors.New("a wait operation's condition does not hold yet")

// Transaction is a "transact" request, as a Job.
type Transaction struct {
	Params   jsonrpc.Value          // the database's name, then the operations
	ReadOnly bool                   // refuse the operations that write
	Holds    func(lock string) bool // for "assert"; nil if the client has no locks
	Waited   time.Duration          // since the first attempt

	// Result is the JSON array to reply with, unless Blocked.
	Result []byte
	// Blocked means that a "wait" is not met and nothing happened. Submit the
	// transaction again after the next commit, or when Remaining has passed.
	Blocked   bool
	Remaining time.Duration

	reported error // what Result already tells of
}

// Run executes the operations, up to the first that fails.
func (r *Transaction) Run(txn *Txn) error {
	x := &txn.execution
	*x = execution{Txn: txn, request: r, out: append(slices.Grow(r.Result[:0], typicalResultBytes), '[')}
	defer func() { *x = execution{} }()
	txn.parser.named = x.namedUUID
	var err error
	for i, operation := range r.Params.Elements() {
		if i == 0 {
			continue
		}
		x.out = jsonrpc.Comma(x.out)
		if start := len(x.out); err != nil {
			x.out = append(x.out, "null"...)
		} else if err = x.execute(i, operation); err != nil {
			x.out = AppendError(x.out[:start], err)
		}
	}
	r.Result, r.reported = x.out, err
	return err
}

// Done completes Result, with one more element if the commit itself failed.
func (r *Transaction) Done(err error) {
	r.Blocked = errors.Is(err, errBlocked)
	if len(r.Result) == 0 || errors.Is(err, ErrClosed) { // Run was not called
		r.Result, r.reported = append(r.Result[:0], '['), nil
	}
	if err != nil && r.reported == nil {
		r.Result = AppendError(jsonrpc.Comma(r.Result), err)
	}
	r.Result = append(r.Result, ']')
}

// execution is one attempt at a Transaction.
type execution struct {
	*Txn
	request      *Transaction
	out          []byte
	symbols      map[string]*symbol
	lastSelected []*tableStore // since the results passed maxResultBytes

	// The present operation.
	json    jsonrpc.Value
	members []member
	given   [maxMembers]jsonrpc.Value // by position in members

	// Scratch, since a client may guard its transaction with thousands of waits.
	conditions []condition
	rows       []*Row
	columns    []*Column
	expected   Row
}

const maxMembers = 7

// member returns a member of the present operation.
func (x *execution) member(name string) jsonrpc.Value {
	for i := range x.members {
		if x.members[i].name == name {
			return x.given[i]
		}
	}
	return jsonrpc.Value{}
}

// symbol is a "uuid-name".
type symbol struct {
	uuid     UUID
	inserted bool
}

func (x *execution) namedUUID(name string) UUID { return x.symbol(name).uuid }

func (x *execution) symbol(name string) *symbol {
	if x.symbols == nil {
		x.declareSymbols()
	}
	if x.symbols[name] == nil {
		x.symbols[name] = &symbol{uuid: NewUUID()}
	}
	return x.symbols[name]
}

// declareSymbols looks ahead, since an insert that chooses its UUID may be referred to before it is reached.
func (x *execution) declareSymbols() {
	x.symbols = map[string]*symbol{}
	for _, operation := range x.request.Params.Elements() {
		if name := operation.Get("uuid-name").Text(); name != "" && x.symbols[name] == nil {
			id, chosen := parseUUID(operation.Get("uuid").Text())
			if !chosen {
				id = NewUUID()
			}
			x.symbols[name] = &symbol{uuid: id}
		}
	}
}

// operation describes one "op". Its run appends the result to x.out; table is nil if it names none.
type operation struct {
	run     func(x *execution, table *tableStore) error
	writes  bool
	members []member
}

var operations = func() map[string]operation {
	op, table, where := required("op", jsonrpc.String), required("table", jsonrpc.String), required("where", jsonrpc.Array)
	row, columns := required("row", jsonrpc.Object), optional("columns", jsonrpc.Array)
	return map[string]operation{
		"insert": {(*execution).insertOp, true, []member{op, table, row, optional("uuid-name", jsonrpc.String), optional("uuid", jsonrpc.String)}},
		"select": {(*execution).selectOp, false, []member{op, table, where, columns, optional("sort", jsonrpc.Array)}},
		"update": {(*execution).updateOp, true, []member{op, table, where, row}},
		"mutate": {(*execution).mutateOp, true, []member{op, table, where, required("mutations", jsonrpc.Array)}},
		"delete": {(*execution).deleteOp, true, []member{op, table, where}},
		"wait": {(*execution).waitOp, false, []member{
			op, where, columns, required("until", jsonrpc.String), required("rows", jsonrpc.Array), table, optional("timeout", jsonrpc.Number),
		}},
		"commit":  {(*execution).commitOp, true, []member{op, required("durable", jsonrpc.Bool)}},
		"abort":   {(*execution).abortOp, false, []member{op}},
		"comment": {(*execution).commentOp, false, []member{op, required("comment", jsonrpc.String)}},
		"assert":  {(*execution).assertOp, false, []member{op, required("lock", jsonrpc.String)}},
	}
}()

func (x *execution) execute(number int, json jsonrpc.Value) error {
	name := json.Get("op")
	op, known := operations[name.Text()]
	var table *tableStore
	var fault string
	switch {
	case name.Kind() != jsonrpc.String:
		fault = checkMembers(json, nil, required("op", jsonrpc.String))
	case !known:
		fault = fmt.Sprintf("%.100q is not one of %s", name.Text(), strings.Join(slices.Sorted(maps.Keys(operations)), ", "))
	default:
		x.json, x.members, x.given = json, op.members, [maxMembers]jsonrpc.Value{}
		fault = checkMembers(json, x.given[:], op.members...)
		if tableName := x.member("table"); tableName.Exists() {
			if table = x.table(tableName.Text()); table == nil && fault == "" {
				fault = x.Schema().lacks(tableName.Text())
			}
		}
	}
	switch {
	case fault != "":
		return syntaxError(json, "in operation %d: %s", number, fault)
	case op.writes && x.request.ReadOnly:
		return Errorf("not allowed", "this connection may only read; send %q through a remote that is not read_only", name.Text())
	case op.writes && x.Schema().Name[0] == '_':
		return Errorf("not allowed", "only the server writes to %s, so %q is refused", x.Schema().Name, name.Text())
	}
	return op.run(x, table)
}
