package authority

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

const (
	jsonType = "application/json"
	rowPath  = "/row"
)

// ServeHTTP routes by the last element of the path, so the server can be mounted anywhere.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if err := s.serve(w, r); err != nil {
		f := s.explain(r, err)
		f.body.Detail = clip(f.body.Detail)
		writeJSON(w, f.status, f.body)
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) error {
	var handle func(http.ResponseWriter, *http.Request, Identity) error
	methods := []string{http.MethodPost}
	switch last := "/" + path.Base(r.URL.Path); {
	case last == wire.PushPath:
		handle = s.servePush
	case last == wire.PullPath:
		handle = s.servePull
	case last == wire.PokePath:
		handle, methods = s.servePoke, []string{http.MethodGet}
	case last == rowPath && s.config.AllowRow != nil:
		handle, methods = s.serveRow, []string{http.MethodGet, http.MethodPut, http.MethodDelete}
	default:
		return fail(http.StatusNotFound, "the paths here are push, pull and poke")
	}
	if !slices.Contains(methods, r.Method) {
		w.Header().Set("Allow", strings.Join(methods, ", "))
		return fail(http.StatusMethodNotAllowed, "use %s", strings.Join(methods, " or "))
	}
	select {
	case <-s.stopped:
		return ErrClosed
	default:
	}
	switch who, err := s.identify(r); {
	case errors.Is(err, ErrTemporary):
		return err
	case err != nil:
		return fail(http.StatusUnauthorized, "%v", err)
	default:
		return handle(w, r, who)
	}
}

// A failure is an error that is the client's to know.
type failure struct {
	status int
	body   wire.Failure
}

func (f *failure) Error() string { return f.body.Detail }

func fail(status int, format string, args ...any) *failure {
	return &failure{status, wire.Failure{Error: http.StatusText(status), Detail: fmt.Sprintf(format, args...)}}
}

func forgotten(format string, args ...any) *failure {
	return &failure{http.StatusOK, wire.Failure{Error: wire.ClientStateNotFound, Detail: fmt.Sprintf(format, args...)}}
}

func unsupported(versionType, format string, args ...any) *failure {
	return &failure{http.StatusOK, wire.Failure{Error: wire.VersionNotSupported, VersionType: versionType, Detail: fmt.Sprintf(format, args...)}}
}

func (s *Server) explain(r *http.Request, err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	switch {
	case errors.Is(err, store.ErrForeignGroup):
		return fail(http.StatusForbidden, "%v", err)
	case errors.Is(err, view.ErrTooCostly):
		return fail(http.StatusBadRequest, "%v", err)
	case errors.Is(err, ErrClosed):
		return fail(http.StatusServiceUnavailable, "the server is shutting down")
	case r.Context().Err() != nil:
		return fail(http.StatusServiceUnavailable, "the request was cancelled; try again")
	}
	reference := s.report(r.Context(), "the authority could not serve a request", slog.String("request", path.Base(r.URL.Path)), slog.Any("error", err))
	return fail(http.StatusServiceUnavailable, "the server cannot do this now, and its log says why %s; try again", reference)
}

func (s *Server) checkRequest(kind string, version int, schema, group string) error {
	if version != wire.Version {
		return unsupported(kind, "the server speaks %sVersion %d", kind, wire.Version)
	}
	if accepted := s.config.SchemaVersions; len(accepted) > 0 && !slices.Contains(accepted, schema) {
		return unsupported("schema", "the server accepts the schema versions %q", accepted)
	}
	if err := checkID("clientGroupID", group); err != nil {
		return fail(http.StatusBadRequest, "%v", err)
	}
	return nil
}

func checkID(name, id string) error {
	if id == "" || len(id) > wire.IDBytes {
		return fmt.Errorf("%s must have 1 to %d bytes", name, wire.IDBytes)
	}
	return nil
}

// readJSON insists on the content type, which a form on another site cannot send.
func readJSON(w http.ResponseWriter, r *http.Request, most int64, into any) error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != jsonType {
		return fail(http.StatusUnsupportedMediaType, "send the header Content-Type: %s", jsonType)
	}
	tooLarge := func() error {
		return fail(http.StatusRequestEntityTooLarge, "the body is past the limit of %d MiB", most>>20)
	}
	if r.ContentLength > most {
		return tooLarge()
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, most))
	if _, past := errors.AsType[*http.MaxBytesError](err); past {
		return tooLarge()
	}
	if err != nil {
		return fail(http.StatusRequestTimeout, "the body was cut off; send it again")
	}
	if err := json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), into); err != nil {
		return fail(http.StatusBadRequest, "the body is not the JSON expected: %v", err)
	}
	return nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) // it fails only if the client has gone
}
