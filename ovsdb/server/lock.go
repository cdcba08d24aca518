package server

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// lockTable holds the server's named locks. Replies and notifications are
// queued under its mutex, so that each client hears of events in their order.
type lockTable struct {
	mu     sync.Mutex
	queues map[string][]*claim // the first of each is the owner
}

// claim lasts from a session's lock or steal to its unlock.
type claim struct {
	session *session
	name    string
	stealer bool // it does not wait its turn again if it is robbed
}

func (c *claim) tell(event string) {
	c.session.send(jsonrpc.AppendRequest(nil, "null", event, `["`+c.name+`"]`))
}

func lockName(m *jsonrpc.Message) (string, error) {
	name := m.Params.At(0).Text()
	if m.Params.Len() != 1 || !ovsdb.IsIdentifier(name) {
		return "", syntaxError(m.Params, "%s takes one parameter: a lock's name, of letters, digits and underscores", m.Method)
	}
	return strings.Clone(name), nil
}

func (t *lockTable) lock(c *session, m *jsonrpc.Message, steal bool) error {
	name, err := lockName(m)
	if err != nil {
		return err
	} else if c.remote.options.Load().readOnly {
		return ovsdb.Errorf("not allowed", "this connection may only read; take locks through a remote that is not read_only")
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.claims[name] != nil {
		return syntaxError(m.Params, "this connection has asked for that lock already; unlock it first")
	} else if len(c.claims) >= maxPerSession {
		return tooMany("locks")
	}
	mine, queue := &claim{c, name, steal}, t.queues[name]
	switch {
	case !steal || len(queue) == 0:
		queue = append(queue, mine)
	case queue[0].stealer:
		queue[0].tell("stolen")
		queue[0] = mine
	default:
		queue[0].tell("stolen")
		queue = slices.Insert(queue, 0, mine)
	}
	c.claims[name], t.queues[name] = mine, queue
	return c.reply(m, `{"locked":`+strconv.FormatBool(queue[0] == mine)+"}")
}

func (t *lockTable) unlock(c *session, m *jsonrpc.Message) error {
	name, err := lockName(m)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.claims[name] == nil {
		return syntaxError(m.Params, "this connection has not asked for that lock, so there is nothing to give up")
	}
	t.release(c.claims[name])
	return c.reply(m, "{}")
}

func (t *lockTable) releaseAll(c *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, mine := range c.claims {
		t.release(mine)
	}
}

func (t *lockTable) release(mine *claim) {
	delete(mine.session.claims, mine.name)
	at := slices.Index(t.queues[mine.name], mine)
	if at < 0 {
		return
	}
	queue := slices.Delete(t.queues[mine.name], at, at+1)
	if t.queues[mine.name] = queue; len(queue) == 0 {
		delete(t.queues, mine.name)
	} else if at == 0 {
		queue[0].tell("locked")
	}
}

func (t *lockTable) holds(c *session, name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	queue := t.queues[name]
	return len(queue) > 0 && queue[0].session == c
}

// describe adds the sessions' locks to a remote's status.
func (t *lockTable) describe(sessions []*session, status map[string]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	names := map[string][]string{}
	for _, c := range sessions {
		for name, mine := range c.claims {
			key := "locks_waiting"
			if at := slices.Index(t.queues[name], mine); at == 0 {
				key = "locks_held"
			} else if at < 0 {
				key = "locks_lost"
			}
			names[key] = append(names[key], name)
		}
	}
	for key, list := range names {
		slices.Sort(list)
		status[key] = strings.Join(slices.Compact(list), " ")
	}
}
