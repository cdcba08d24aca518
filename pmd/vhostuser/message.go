package vhostuser

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
)

// Request is the type of a message, as QEMU's docs/interop/vhost-user.rst numbers it.
type Request uint32

const (
	getFeatures         Request = 1
	setFeatures         Request = 2
	setOwner            Request = 3
	resetOwner          Request = 4
	setMemTable         Request = 5
	setLogBase          Request = 6
	setLogFD            Request = 7
	setVringNum         Request = 8
	setVringAddr        Request = 9
	setVringBase        Request = 10
	getVringBase        Request = 11
	setVringKick        Request = 12
	setVringCall        Request = 13
	setVringErr         Request = 14
	setProtocolFeatures Request = 16
	setVringEnable      Request = 18
	netSetMTU           Request = 20
	setBackendReqFD     Request = 21
	postcopyAdvise      Request = 28
	postcopyEnd         Request = 30
	addMemReg           Request = 37
	remMemReg           Request = 38
	setStatus           Request = 39
)

const (
	headerLen  = 12
	version1   = 1    // the flags of a request that wants no acknowledgement
	maxPayload = 4096 // far more than any message has
	maxFiles   = 8

	// patience is how long the rest of a message, or the backend's answer, may take.
	patience = 2 * time.Second
)

// Message is a request or a reply, with the descriptors that came with it.
type Message struct {
	Request Request
	Payload []byte
	Files   []int

	flags uint32
}

func (m *Message) close() { rights.Close(m.Files...) }

// read returns the next message. A deadline interrupts it only before that has begun.
func read(conn *net.UnixConn) (m Message, err error) {
	var header [headerLen]byte
	n, files, err := rights.Receive(conn, header[:])
	if m.Files = files; err == nil {
		err = readRest(conn, header[n:])
	}
	if size := binary.NativeEndian.Uint32(header[8:]); err == nil && (size > maxPayload || len(files) > maxFiles) {
		err = fmt.Errorf("a message has %d bytes and %d files", size, len(files))
	} else if err == nil {
		m.Request, m.flags, m.Payload = Request(binary.NativeEndian.Uint32(header[:])), binary.NativeEndian.Uint32(header[4:]), make([]byte, size)
		err = readRest(conn, m.Payload)
	}
	if err != nil {
		m.close()
	}
	return m, err
}

var errCutShort = errors.New("a message was cut short")

func readRest(conn *net.UnixConn, into []byte) error {
	n, err := io.ReadFull(conn, into)
	if errors.Is(err, os.ErrDeadlineExceeded) && conn.SetReadDeadline(time.Now().Add(patience)) == nil {
		_, err = io.ReadFull(conn, into[n:])
	}
	if err != nil {
		return errCutShort
	}
	return nil
}

func (m *Message) write(conn *net.UnixConn) error {
	data := make([]byte, 0, headerLen+len(m.Payload))
	for _, word := range [...]uint32{uint32(m.Request), m.flags | version1, uint32(len(m.Payload))} {
		data = binary.NativeEndian.AppendUint32(data, word)
	}
	return rights.Send(conn, append(data, m.Payload...), m.Files)
}

// ask sends a request, and returns the next reply of its type.
func ask(conn *net.UnixConn, request Message) (Message, error) {
	if err := request.write(conn); err != nil {
		return Message{}, err
	}
	for {
		reply, err := read(conn)
		if err != nil {
			return Message{}, err
		}
		if reply.close(); reply.Request == request.Request {
			return reply, nil
		}
	}
}
