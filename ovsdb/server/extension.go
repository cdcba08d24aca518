package server

import (
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Handler answers a request with JSON. It holds up only its own connection.
type Handler func(params jsonrpc.Value) (result []byte, err error)

// Handle adds a method of the program's own, for the clients that may write. The protocol's methods cannot be replaced.
func (s *Server) Handle(method string, handler Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[method] = handler
}

func (c *session) extension(m *jsonrpc.Message) error {
	c.server.mu.Lock()
	handler := c.server.handlers[m.Method]
	c.server.mu.Unlock()
	if handler == nil {
		return errUnknownMethod
	} else if c.remote.options.Load().readOnly {
		return ovsdb.Errorf("not allowed", "a read-only connection cannot use %s", m.Method)
	}
	result, err := handler(m.Params)
	if err != nil {
		return err
	}
	return c.reply(m, string(result))
}
