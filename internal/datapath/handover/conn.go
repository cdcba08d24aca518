package handover

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// Patience is how long either side waits for the other. A driver may take most of that.
const Patience = time.Minute

// FD is a descriptor. The sender's stay its own, and the receiver must close those that it
// gets. In the JSON it is an index into the descriptors that follow the message.
type FD = int

// header precedes a message, in little-endian numbers. After the JSON and the records comes
// one byte for each batch of descriptors, which carries those.
type header struct{ JSON, Records, Files uint32 }

// maxPart is far more than the keys of a full cache, or all parked packets, take.
const maxPart = 1 << 30

// Some messages have these.
type (
	withRecords interface{ bulk() *[]byte }
	withFiles   interface{ files() []*FD }
)

func (d *Description) files() []*FD { return []*FD{&d.Program} }

func (l *Loan) files() (all []*FD) {
	for i := range l.Files {
		all = append(all, &l.Files[i].FD)
	}
	return all
}

func (y *Yielded) files() (all []*FD) {
	add := func(fds []FD) {
		for i := range fds {
			all = append(all, &fds[i])
		}
	}
	for _, port := range y.Guests {
		add(port.Listener)
		for i, guest := range port.Guests {
			all = append(all, &port.Guests[i].Conn)
			for _, message := range guest.Messages {
				add(message.Files)
			}
		}
	}
	return all
}

func filesOf(message any) []*FD {
	if m, has := message.(withFiles); has {
		return m.files()
	}
	return nil
}

// encode returns a message up to its descriptors, and those.
func encode(message any) (parts net.Buffers, fds []int, err error) {
	places := filesOf(message)
	for i, place := range places {
		fds, *place = append(fds, *place), i
	}
	text, err := json.Marshal(message)
	for i, place := range places {
		*place = fds[i]
	}
	var data []byte
	if m, has := message.(withRecords); has {
		data = *m.bulk()
	}
	head, _ := binary.Append(nil, binary.LittleEndian, header{uint32(len(text)), uint32(len(data)), uint32(len(fds))}) // its size is fixed
	return net.Buffers{append(head, text...), data}, fds, err
}

// decode reads a message up to its descriptors, and returns their number.
func decode(from io.Reader, message any) (files int, err error) {
	var h header
	if err := binary.Read(from, binary.LittleEndian, &h); err != nil {
		return 0, err
	} else if max(h.JSON, h.Records) > maxPart {
		return 0, fmt.Errorf("a message has %d and %d bytes", h.JSON, h.Records)
	}
	size := int64(h.JSON) + int64(h.Records)
	body, err := io.ReadAll(io.LimitReader(from, size))
	if err != nil || int64(len(body)) < size {
		return 0, errors.Join(err, io.ErrUnexpectedEOF)
	}
	if m, has := message.(withRecords); has {
		*m.bulk() = body[h.JSON:]
	}
	return int(h.Files), json.Unmarshal(body[:h.JSON], message)
}

// Conn is either end of a connection. It is for one goroutine.
type Conn struct{ *net.UnixConn }

// Send sends a pointer to a message.
func (c Conn) Send(message any) error {
	parts, fds, err := encode(message)
	if err = errors.Join(err, c.SetWriteDeadline(time.Now().Add(Patience))); err == nil {
		_, err = parts.WriteTo(c.UnixConn)
	}
	for batch := range slices.Chunk(fds, rights.Most) {
		if err == nil {
			err = rights.Send(c.UnixConn, []byte{0}, batch)
		}
	}
	return err
}

// Receive waits for a message, for some time or with zero for any.
func (c Conn) Receive(message any, patience time.Duration) error {
	var deadline time.Time
	if patience != 0 {
		deadline = time.Now().Add(patience)
	}
	if err := c.SetReadDeadline(deadline); err != nil {
		return err
	}
	count, err := decode(c, message)
	var fds []int
	for err == nil && len(fds) < count {
		var batch []int
		_, batch, err = rights.Receive(c.UnixConn, make([]byte, 1))
		fds = append(fds, batch...)
	}
	places := filesOf(message)
	if err == nil && slices.ContainsFunc(places, func(place *FD) bool { return *place < 0 || *place >= len(fds) }) {
		err = errors.New("a message names a descriptor that it lacks")
	}
	for _, place := range places {
		if err == nil {
			*place, fds[*place] = fds[*place], -1
		}
	}
	rights.Close(slices.DeleteFunc(fds, func(fd int) bool { return fd < 0 })...)
	return err
}

// Ask sends a request, and waits for its answer.
func (c Conn) Ask(request Request, answer any) error {
	err := c.Send(&request)
	if err == nil {
		err = c.Receive(answer, Patience)
	}
	if err != nil {
		return fmt.Errorf("ask the running forwarder to %s: %w", request.Do, err)
	}
	return nil
}

// Predecessor is a connection to the forwarder that is in charge.
type Predecessor struct {
	Conn
	Description
}

// Connect reaches the forwarder that is in charge of a run directory.
func Connect(runDir string) (Conn, error) {
	conn, err := stream.Dial(context.Background(), Socket(runDir), nil)
	if err != nil {
		return Conn{}, err
	}
	return Conn{conn.(*net.UnixConn)}, nil
}

// Dial is Connect, and has the forwarder describe itself.
func Dial(runDir string) (*Predecessor, error) {
	conn, err := Connect(runDir)
	if err != nil {
		return nil, err
	}
	p := &Predecessor{Conn: conn}
	if err := p.Ask(Request{Do: Describe}, &p.Description); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if p.Format > Format {
		p.Close()
		return nil, fmt.Errorf("the running forwarder speaks format %d of the handover, and this version only %d", p.Format, Format)
	}
	return p, nil
}

// Close ends the connection, and closes the program's descriptor.
func (p *Predecessor) Close() {
	p.Conn.Close()
	rights.Close(p.Program)
}
