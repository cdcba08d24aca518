package ci

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// serveGreeting answers each TCP connection to a port with "NAME CLIENT-ADDRESS",
// and then echoes. UDP datagrams to that port are echoed too.
func serveGreeting(h *harness.Host, name string, port int) {
	var listener net.Listener
	var datagrams net.PacketConn
	h.Do(func() (err error) {
		if listener, err = net.Listen("tcp", fmt.Sprint(":", port)); err == nil {
			datagrams, err = net.ListenPacket("udp", fmt.Sprint(":", port))
		}
		return err
	})
	h.T.Cleanup(func() { listener.Close(); datagrams.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				fmt.Fprintln(conn, name, conn.RemoteAddr().(*net.TCPAddr).IP)
				_, _ = io.Copy(conn, conn) // the client judges what comes back
			}()
		}
	}()
	go func() {
		room := make([]byte, 1<<16)
		for n, from, err := datagrams.ReadFrom(room); err == nil; n, from, err = datagrams.ReadFrom(room) {
			_, _ = datagrams.WriteTo(room[:n], from) // likewise
		}
	}()
}

func dialFrom(h *harness.Host, network, address string, timeout time.Duration) (conn net.Conn, err error) {
	h.Do(func() error {
		conn, err = net.DialTimeout(network, address, timeout)
		return nil
	})
	if err != nil {
		return nil, err
	}
	h.T.Cleanup(func() { conn.Close() })
	return conn, conn.SetDeadline(time.Now().Add(harness.Patience))
}

func patterned(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i * 131 >> 4)
	}
	return data
}

// greetingFrom returns the greeting of a serveGreeting, and checks that it echoes size bytes.
func greetingFrom(h *harness.Host, address string, size int) string {
	h.T.Helper()
	conn, err := dialFrom(h, "tcp", address, harness.Patience)
	if err != nil {
		h.T.Fatal(err)
	}
	defer conn.Close()
	sent, echoed, reader := patterned(size), make([]byte, size), bufio.NewReader(conn)
	go func() { _, _ = conn.Write(sent) }() // a failure shows in the echo
	greeting, err := reader.ReadString('\n')
	if err == nil {
		_, err = io.ReadFull(reader, echoed)
	}
	if err != nil || !bytes.Equal(sent, echoed) {
		h.T.Fatalf("%s did not echo %d bytes: %v", address, size, err)
	}
	return strings.TrimSpace(greeting)
}

func expectGreeting(h *harness.Host, address string, size int, want string) {
	h.T.Helper()
	if got := greetingFrom(h, address, size); got != want {
		h.T.Fatalf("%s greets with %q, want %q", address, got, want)
	}
}

// expectDatagramEcho sends a datagram to a serveGreeting until it comes back whole.
func expectDatagramEcho(h *harness.Host, address string, size int) {
	h.T.Helper()
	conn, err := dialFrom(h, "udp", address, harness.Patience)
	if err != nil {
		h.T.Fatal(err)
	}
	sent, room := patterned(size), make([]byte, size+1)
	harness.Eventually(h.T, fmt.Sprintf("an echo of %d bytes from %s", size, address), func() bool {
		if _, err := conn.Write(sent); err != nil || conn.SetReadDeadline(time.Now().Add(time.Second)) != nil {
			return false
		}
		n, _ := conn.Read(room)
		return bytes.Equal(room[:n], sent)
	})
}
