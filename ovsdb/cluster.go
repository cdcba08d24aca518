package ovsdb

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// cluster is the Raft state of a clustered file whose cluster is one server,
// as `ovsdb-tool create-cluster` makes it. Its log is then just a journal in
// which each transaction has an ID. No Raft is spoken, so nobody can join.
type cluster struct {
	identity      string // the members of the header that never change, each with a comma after it
	self          string // the server's ID
	electionTimer int64
	term, index   int64
	last          UUID // the ID of the latest transaction
}

var errRealCluster = errors.New("the cluster has or had other servers, and Raft is not implemented; " +
	"convert the file with `ovsdb-tool cluster-to-standalone`")

// parseCluster reads the first record, and returns the [schema, rows] in it.
func parseCluster(header jsonrpc.Value) (c *cluster, data jsonrpc.Value, err error) {
	c = &cluster{self: strings.Clone(header.Get("server_id").Text())}
	for _, name := range []string{"name", "cluster_id", "server_id", "local_address", "prev_servers"} {
		c.identity += `"` + name + `":` + header.Get(name).Canonical() + ","
	}
	c.electionTimer, _ = header.Get("prev_election_timer").Int()
	c.term, _ = header.Get("prev_term").Int()
	c.index, _ = header.Get("prev_index").Int()
	c.last, _ = parseUUID(header.Get("prev_eid").Text())
	return c, header.Get("prev_data"), c.checkAlone(header.Get("prev_servers"))
}

func (c *cluster) checkAlone(servers jsonrpc.Value) error {
	for id := range servers.Members() {
		if id != c.self {
			return errRealCluster
		}
	}
	if !servers.Get(c.self).Exists() {
		return errRealCluster
	}
	return nil
}

// follow reads a later record, and returns its [schema, transaction], if it has one.
func (c *cluster) follow(record jsonrpc.Value) (data jsonrpc.Value, err error) {
	term, _ := record.Get("term").Int()
	c.term = max(c.term, term)
	index, isEntry := record.Get("index").Int()
	if !isEntry {
		return data, nil
	} else if c.index++; index != c.index {
		return data, fmt.Errorf("log entry %d stands where %d belongs", index, c.index)
	}
	if timer, ok := record.Get("election_timer").Int(); ok {
		c.electionTimer = timer
	}
	if id, ok := parseUUID(record.Get("eid").Text()); ok {
		c.last = id
	}
	if servers := record.Get("servers"); servers.Exists() {
		err = c.checkAlone(servers)
	}
	return record.Get("data"), err
}

// next returns the state after one more transaction.
func (c *cluster) next() *cluster {
	next := *c
	next.index, next.last = c.index+1, NewUUID()
	return &next
}

// lastID allows for a file that is not clustered.
func (c *cluster) lastID() UUID {
	if c == nil {
		return UUID{}
	}
	return c.last
}

// entry wraps the latest transaction's record.
func (c *cluster) entry(transaction []byte) []byte {
	return fmt.Appendf(nil, `{"term":%d,"index":%d,"eid":"%v","data":[null,%s]}`, c.term, c.index, c.last, transaction)
}

// header wraps a snapshot.
func (c *cluster) header(schema, rows []byte) []byte {
	out := fmt.Appendf(nil, `{%s"prev_term":%d,"prev_index":%d,"prev_eid":"%v",`, c.identity, c.term, c.index, c.last)
	if c.electionTimer != 0 {
		out = fmt.Appendf(out, `"prev_election_timer":%d,`, c.electionTimer)
	}
	return slices.Concat(out, []byte(`"prev_data":[`), schema, []byte{','}, rows, []byte("]}"))
}

// withoutEphemeral returns the schema that a cluster serves: an ID must stand for the same rows after a restart.
func (s *Schema) withoutEphemeral() (*Schema, error) {
	var tables []Table
	for _, t := range s.Tables {
		table := *t
		table.Columns = slices.Clone(t.Columns)
		for i := range table.UserColumns() {
			table.UserColumns()[i].Ephemeral = false
		}
		tables = append(tables, table)
	}
	persistent, err := NewSchema(s.Name, s.Version, tables...)
	if err == nil {
		persistent.Checksum = s.Checksum
	}
	return persistent, err
}

// The most commits, and the most changes, that a history keeps.
const (
	historyCommits = 100
	historyChanges = 100_000
)

// history is the latest commits of a database whose transactions have IDs. Of the first, only the ID counts.
type history []Commit

func (h *history) add(commit Commit) {
	if commit.ID == (UUID{}) {
		return
	}
	commits, changes := append(*h, commit), 0
	first := len(commits) - 1
	for ; first > max(0, len(commits)-1-historyCommits); first-- {
		if changes += len(commits[first].Changes); changes > historyChanges {
			break
		}
	}
	*h = slices.Delete(commits, 0, first)
	(*h)[0].Changes = nil
}

// LastID returns the ID of the latest transaction, which is zero unless the file is a clustered one.
func (v View) LastID() (id UUID) {
	if h := v.store.history; len(h) > 0 {
		id = h[len(h)-1].ID
	}
	return id
}

// ChangesSince returns the net changes after a transaction, if it is recent enough to be remembered.
func (v View) ChangesSince(id UUID) (changes []Change, found bool) {
	at := slices.IndexFunc(v.store.history, func(c Commit) bool { return c.ID == id })
	if at < 0 {
		return nil, false
	}
	var net ChangeSet
	for _, commit := range v.store.history[at+1:] {
		net.Add(commit.Changes...)
	}
	return net.changes, true
}
