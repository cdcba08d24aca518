package stream

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/google/renameio/v2"
)

// ErrNoKeys is why an ssl: or pssl: connection fails before TLS is configured.
var ErrNoKeys = errors.New("TLS needs a private key, a certificate and a CA certificate; set them with `ovs-vsctl set-ssl`")

// TLSFiles names PEM files, as a row of the SSL table does.
type TLSFiles struct {
	PrivateKey, Certificate string
	// CACert must have signed the peer's certificate; "none" accepts any peer.
	CACert string
	// Bootstrap creates a missing CACert from the chain of the first peer dialled.
	Bootstrap bool
}

// TLS is a configuration that may change while remotes use it. Each handshake
// reads the files anew, so renewing a certificate needs no signal. The zero
// value and nil hold no keys.
type TLS struct {
	files atomic.Pointer[TLSFiles]
}

// Set applies to later handshakes. An error says what is wrong with the files
// now; they are kept, since they may yet appear.
func (t *TLS) Set(files TLSFiles) error {
	if files == (TLSFiles{}) {
		t.files.Store(nil)
		return nil
	}
	t.files.Store(&files)
	_, err := t.config(true)
	return err
}

func (t *TLS) config(dialling bool) (*tls.Config, error) {
	if t == nil {
		return nil, ErrNoKeys
	}
	files := t.files.Load()
	if files == nil {
		return nil, ErrNoKeys
	}
	identity, err := tls.LoadX509KeyPair(files.Certificate, files.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("load certificate %q with key %q: %w", files.Certificate, files.PrivateKey, err)
	}
	// Peers are known by who signed them, not by host name, so VerifyConnection replaces the built-in check.
	config := &tls.Config{
		Certificates:           []tls.Certificate{identity},
		GetClientCertificate:   func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identity, nil },
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true,
		SessionTicketsDisabled: true,
	}
	peer := clientRole
	if dialling {
		peer = serverRole
	}
	if files.CACert == "none" {
		config.ClientAuth = tls.RequestClientCert
		return config, nil
	}
	authority, err := os.ReadFile(files.CACert)
	if errors.Is(err, fs.ErrNotExist) && files.Bootstrap && dialling {
		config.VerifyConnection = func(s tls.ConnectionState) error { return adoptAuthority(files.CACert, s.PeerCertificates) }
		return config, nil
	} else if err != nil {
		return nil, fmt.Errorf("load CA certificate: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("CA certificate %q holds no PEM certificate", files.CACert)
	}
	config.VerifyConnection = func(s tls.ConnectionState) error { return verifyChain(roots, s.PeerCertificates, peer) }
	return config, nil
}

// role is one side of a handshake, and what each of a certificate's three statements of purpose must allow for it.
// A certificate that makes none of them, as those of ovs-pki do not, serves on both sides.
type role struct {
	name        string
	extended    x509.ExtKeyUsage
	anyUsage    x509.KeyUsage
	netscapeBit int
}

var (
	clientRole = role{"client", x509.ExtKeyUsageClientAuth, x509.KeyUsageDigitalSignature | x509.KeyUsageKeyAgreement, 0}
	serverRole = role{"server", x509.ExtKeyUsageServerAuth, clientRole.anyUsage | x509.KeyUsageKeyEncipherment, 1}

	netscapeCertType = asn1.ObjectIdentifier{2, 16, 840, 1, 113730, 1, 1}
)

// suits checks the two statements that x509.Certificate.Verify leaves alone.
func (r role) suits(c *x509.Certificate) bool {
	for _, extension := range c.Extensions {
		if extension.Id.Equal(netscapeCertType) {
			var types asn1.BitString
			if _, err := asn1.Unmarshal(extension.Value, &types); err != nil || types.At(r.netscapeBit) == 0 {
				return false
			}
		}
	}
	return c.KeyUsage == 0 || c.KeyUsage&r.anyUsage != 0
}

func verifyChain(roots *x509.CertPool, chain []*x509.Certificate, peer role) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{peer.extended}}
	for _, link := range chain[1:] {
		options.Intermediates.AddCert(link)
	}
	_, err := chain[0].Verify(options)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.IncompatibleUsage || err == nil && !peer.suits(chain[0]) {
		return fmt.Errorf("the certificate of %q was not issued for a TLS %s; give that peer one whose key usage allows it", chain[0].Subject, peer.name)
	}
	return err
}

// adoptAuthority trusts the self-signed certificate that ends the chain from now on.
func adoptAuthority(path string, chain []*x509.Certificate) error {
	root := chain[len(chain)-1]
	if err := root.CheckSignatureFrom(root); err != nil {
		return fmt.Errorf("cannot bootstrap %q: the peer did not send its CA certificate: %w", path, err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(root)
	if err := verifyChain(roots, chain, serverRole); err != nil {
		return err
	}
	return renameio.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw}), 0o444)
}
