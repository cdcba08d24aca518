package session

import (
	"fmt"
	"io"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// inbox holds what has been read from a peer. Unlike a bufio.Reader, it can read
// ahead while a message of it is in use.
type inbox struct {
	socket   io.Reader
	buffer   []byte // what has been read; its capacity never changes
	begin    int    // of what is not discarded
	position uint64 // of begin, in the stream
}

// readSize is as much as next takes at once. As much again is left for reading ahead.
const readSize = openflow.MaxMessageLen + 1

func newInbox(socket io.Reader) *inbox {
	return &inbox{socket: socket, buffer: make([]byte, 0, 2*readSize)}
}

func (in *inbox) buffered() int { return len(in.buffer) - in.begin }

// at returns the whole message that begins at a position of the stream, or nil.
func (in *inbox) at(position uint64) []byte {
	rest := in.buffer[in.begin+int(position-in.position):]
	if len(rest) < openflow.HeaderLen {
		return nil
	}
	if n := openflow.MessageLen(rest); n >= openflow.HeaderLen && n <= len(rest) {
		return rest[:n:n]
	}
	return nil
}

// next waits for a whole message, and returns it without discarding it. Earlier ones are then void.
func (in *inbox) next() ([]byte, error) {
	for {
		if message := in.at(in.position); message != nil {
			return message, nil
		}
		rest := in.buffer[in.begin:]
		if len(rest) >= openflow.HeaderLen && openflow.MessageLen(rest) < openflow.HeaderLen {
			return rest[:openflow.HeaderLen], fmt.Errorf("%w: a message is shorter than its header", openflow.ErrBadLen)
		}
		in.buffer, in.begin = append(in.buffer[:0], rest...), 0
		if err := in.read(readSize); err != nil {
			return nil, err
		}
	}
}

// read fills the buffer up to a length at most, and moves nothing in it.
func (in *inbox) read(limit int) error {
	if len(in.buffer) == limit {
		return io.ErrShortBuffer
	}
	n, err := in.socket.Read(in.buffer[len(in.buffer):limit])
	if in.buffer = in.buffer[:len(in.buffer)+n]; n > 0 {
		return nil
	}
	return err
}

func (in *inbox) readAhead() error { return in.read(cap(in.buffer)) }

func (in *inbox) discard(n int) { in.begin, in.position = in.begin+n, in.position+uint64(n) }
