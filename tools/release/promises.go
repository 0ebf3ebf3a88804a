package release

import (
	"fmt"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// A surface lists what a program outside the module can rely on.
type surface struct {
	module   string
	promises []string
	aliases  map[*types.TypeName]string // the names of types that are listed under an alias
	queued   map[*types.TypeName]bool
	queue    []*types.Named
}

// promisesOf lists a module's promises. Given those of an earlier release, it lists a type that
// has since moved to another package under the name that it had, if that remains as an alias.
func promisesOf(module string, all []*types.Package, released []string) []string {
	wasReleased := map[string]bool{}
	for _, promise := range released {
		wasReleased[subject(promise)] = true
	}
	s := &surface{module: module, aliases: map[*types.TypeName]string{}, queued: map[*types.TypeName]bool{}}
	var exported []types.Object
	for _, p := range all {
		for _, name := range p.Scope().Names() {
			if o := p.Scope().Lookup(name); !s.hidden(o) {
				exported = append(exported, o)
			}
		}
	}
	slices.SortFunc(exported, func(a, b types.Object) int { return strings.Compare(s.qualified(a), s.qualified(b)) })
	for _, o := range slices.Backward(exported) {
		_, isType := o.(*types.TypeName)
		named, ok := types.Unalias(o.Type()).(*types.Named)
		if !ok || !isType || wasReleased[s.aliases[named.Obj()]] && !wasReleased[s.qualified(o)] {
			continue
		}
		moved := s.ours(named.Obj()) && wasReleased[s.qualified(o)] && !wasReleased[s.qualified(named.Obj())]
		if moved || s.hidden(named.Obj()) {
			s.aliases[named.Obj()] = s.qualified(o)
		}
	}
	for _, o := range exported {
		s.object(o)
	}
	for i := 0; i < len(s.queue); i++ { //nolint:intrange // the queue grows meanwhile
		s.named(s.queue[i])
	}
	s.sealed()
	return s.promises
}

func (s *surface) promise(format string, args ...any) {
	s.promises = append(s.promises, fmt.Sprintf(format, args...))
}

func (s *surface) ours(o types.Object) bool {
	return o.Pkg() != nil && strings.HasPrefix(o.Pkg().Path()+"/", s.module+"/")
}

// hidden reports whether o is the module's, and no other module can name it.
func (s *surface) hidden(o types.Object) bool {
	return s.ours(o) && (!o.Exported() || o.Pkg().Name() == "main" || slices.Contains(strings.Split(o.Pkg().Path(), "/"), "internal"))
}

func (s *surface) qualified(o types.Object) string {
	if o.Pkg() == nil {
		return o.Name()
	}
	return strings.TrimPrefix(o.Pkg().Path(), s.module+"/") + "." + o.Name()
}

func (s *surface) object(o types.Object) {
	name := s.qualified(o)
	switch o := o.(type) {
	case *types.Const:
		s.promise("%s const %s = %s", name, s.text(o.Type(), true), o.Val().ExactString())
	case *types.Var:
		s.promise("%s var %s", name, s.text(o.Type(), true))
	case *types.Func:
		s.promise("%s %s", name, s.text(o.Type(), true))
	case *types.TypeName:
		// An alias of an internal type is listed as if it were defined here, so the two can change places.
		if is := s.text(o.Type(), true); o.IsAlias() && is != name {
			s.promise("%s = %s", name, is)
		}
	}
}

func (s *surface) named(t *types.Named) {
	name := s.nameOf(t, true)
	head := name + " type" + s.typeParams(t.TypeParams())
	switch under := t.Underlying().(type) {
	case *types.Struct:
		s.promise("%s struct", head)
		s.fields(name, t)
		if types.Comparable(t) {
			s.promise("%s is comparable", name)
		}
	case *types.Interface:
		s.promise("%s interface", head)
		if !isSealed(under) { // so a new method would break the types that implement it
			s.promise("%s needs only %s", name, s.methodNames(under))
		}
	default:
		s.promise("%s %s", head, s.text(under, true))
	}
	s.methods(name, t)
}

func (s *surface) methods(name string, t *types.Named) {
	values := types.NewMethodSet(t)
	all := values
	if !types.IsInterface(t) {
		all = types.NewMethodSet(types.NewPointer(t))
	}
	for m := range all.Methods() {
		if o := m.Obj(); o.Exported() {
			s.promise("%s.%s method %s", name, o.Name(), s.text(m.Type(), true))
			if all != values && values.Lookup(o.Pkg(), o.Name()) != nil {
				s.promise("%s.%s needs no pointer", name, o.Name())
			}
		}
	}
}

func (s *surface) fields(name string, t *types.Named) {
	seen := map[*types.Struct]bool{}
	var walk func(in types.Type, kind string)
	walk = func(in types.Type, kind string) {
		if pointer, ok := in.Underlying().(*types.Pointer); ok {
			in = pointer.Elem()
		}
		fields, ok := in.Underlying().(*types.Struct)
		if !ok || seen[fields] {
			return
		}
		seen[fields] = true
		for i := range fields.NumFields() {
			f := fields.Field(i)
			if selected, _, _ := types.LookupFieldOrMethod(t, true, nil, f.Name()); selected == f && f.Exported() {
				s.promise("%s.%s %s %s", name, f.Name(), kind, s.text(f.Type(), true))
				if tag := reflect.StructTag(fields.Tag(i)).Get("json"); tag != "" {
					s.promise("%s.%s json %q", name, f.Name(), tag)
				}
			}
			if f.Embedded() {
				walk(f.Type(), "promoted field")
			}
		}
	}
	walk(t, "field")
}

func isSealed(t *types.Interface) bool {
	return slices.ContainsFunc(slices.Collect(t.Methods()), func(m *types.Func) bool { return !m.Exported() })
}

// sealed lists what implements each interface with unexported methods, which no other line shows.
func (s *surface) sealed() {
	for _, face := range s.queue {
		under, ok := face.Underlying().(*types.Interface)
		if !ok || !isSealed(under) {
			continue
		}
		for _, t := range s.queue {
			for _, form := range []types.Type{t, types.NewPointer(t)} {
				if t != face && t.TypeParams() == nil && types.Implements(form, under) {
					s.promise("%s is implemented by %s", s.nameOf(face, false), s.text(form, false))
				}
			}
		}
	}
}
