package jsonrpc

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// ErrTooLong refuses a message beyond a Reader's limit.
var ErrTooLong = errors.New("message is too long")

// Message is a request, a notification (a request whose ID is null) or a reply (no Method).
type Message struct {
	Method                    string
	ID, Params, Result, Error Value
	Size                      int // in bytes
}

// IsNotification reports whether the sender wants no reply.
func (m *Message) IsNotification() bool { return m.ID.Kind() <= Null }

const (
	readBufferBytes = 16 << 10
	// A decoder's buffer grows to its longest message; one that outgrew this is let go.
	keptBufferBytes = 1 << 20
)

// Reader splits a stream into messages.
type Reader struct {
	source  limitedSource
	decoder *jsontext.Decoder
}

type limitedSource struct {
	stream      *bufio.Reader
	unread      bytes.Reader // taken back from a decoder that was let go
	limit, left int
}

func (s *limitedSource) Read(p []byte) (n int, err error) {
	if s.left <= 0 {
		return 0, fmt.Errorf("%w: the limit is %d bytes", ErrTooLong, s.limit)
	}
	if p = p[:min(len(p), s.left)]; s.unread.Len() > 0 {
		n, err = s.unread.Read(p)
	} else {
		n, err = s.stream.Read(p)
	}
	s.left -= n
	return n, err
}

// NewReader reads messages of up to limit bytes. It reads from the stream only
// when no whole message is buffered.
func NewReader(stream io.Reader, limit int) *Reader {
	r := &Reader{source: limitedSource{stream: bufio.NewReaderSize(stream, readBufferBytes), limit: limit}}
	r.decoder = jsontext.NewDecoder(&r.source, lastNameWins)
	return r
}

// Read returns the next message. After an error the stream is of no more use.
func (r *Reader) Read() (Message, error) {
	r.source.left = r.source.limit - len(r.decoder.UnreadBuffer())
	text, err := r.decoder.ReadValue()
	if err != nil {
		return Message{}, err
	}
	value, err := index(string(text))
	if err != nil {
		return Message{}, err
	}
	if len(text) > keptBufferBytes && r.source.unread.Len() == 0 {
		r.source.unread.Reset(bytes.Clone(r.decoder.UnreadBuffer()))
		r.decoder = jsontext.NewDecoder(&r.source, lastNameWins)
	}
	return asMessage(value)
}

func asMessage(value Value) (Message, error) {
	m := Message{Size: len(value.text)}
	for name, member := range value.Members() {
		switch name {
		case "method":
			m.Method = member.Text()
		case "id":
			m.ID = member
		case "params":
			m.Params = member
		case "result":
			m.Result = member
		case "error":
			m.Error = member
		default:
			return Message{}, fmt.Errorf("message has the unexpected member %.50q", name)
		}
	}
	switch {
	case m.Method == "" && !m.Result.Exists() && !m.Error.Exists():
		return Message{}, errors.New(`message is not an object with a "method", "result" or "error"`)
	case m.Method != "" && m.Params.Kind() != Array && m.Params.Kind() != Null:
		return Message{}, fmt.Errorf(`request %.50q has no "params" array`, m.Method)
	}
	return m, nil
}

// BeginReply appends a successful reply up to its result, which the caller appends before EndReply.
func BeginReply(out []byte, id Value) []byte {
	return append(append(append(out, `{"id":`...), id.Raw()...), `,"result":`...)
}

// EndReply ends what BeginReply began.
func EndReply(out []byte) []byte { return append(out, `,"error":null}`...) }

// AppendReply appends a successful reply, given its result as JSON.
func AppendReply(out []byte, id Value, result string) []byte {
	return EndReply(append(BeginReply(out, id), result...))
}

// AppendError appends a reply that reports a failure, given as JSON.
func AppendError(out []byte, id Value, failure []byte) []byte {
	return append(append(append(BeginReply(out, id), `null,"error":`...), failure...), '}')
}

// AppendRequest appends a request, given its id and parameters as JSON. The id of a notification is "null".
func AppendRequest(out []byte, id, method, params string) []byte {
	return fmt.Appendf(out, `{"id":%s,"method":%s,"params":%s}`, id, AppendString(nil, method), params)
}
