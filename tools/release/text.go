package release

import (
	"fmt"
	"go/types"
	"strings"
)

// nameOf returns what a program calls t, and queues t to be listed. A type that has no public
// name is listed only if a program can get a value of it.
func (s *surface) nameOf(t *types.Named, gettable bool) string {
	o := t.Obj()
	name, aliased := s.aliases[o]
	if !aliased {
		if name = s.qualified(o); s.hidden(o) && !gettable {
			return "hidden"
		}
	}
	if s.ours(o) && !s.queued[o] {
		s.queued[o], s.queue = true, append(s.queue, t.Origin())
	}
	return name
}

// text writes t without what a caller cannot depend on: aliases, and the names of parameters.
func (s *surface) text(t types.Type, gettable bool) string {
	text := func(t types.Type) string { return s.text(t, gettable) }
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		var args []string
		for arg := range t.TypeArgs().Types() {
			args = append(args, text(arg))
		}
		return s.nameOf(t, gettable) + bracketed(args)
	case *types.TypeParam:
		return fmt.Sprint("T", t.Index()+1)
	case *types.Basic:
		return types.Typ[t.Kind()].Name()
	case *types.Pointer:
		return "*" + text(t.Elem())
	case *types.Slice:
		return "[]" + text(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), text(t.Elem()))
	case *types.Map:
		return "map[" + text(t.Key()) + "]" + text(t.Elem())
	case *types.Chan:
		return []string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + text(t.Elem())
	case *types.Signature:
		return s.signature(t, gettable)
	case *types.Interface:
		if t.Empty() {
			return "any"
		}
	}
	return types.TypeString(t, (*types.Package).Path)
}

func (s *surface) signature(t *types.Signature, gettable bool) string {
	var params, results []string
	for p := range t.Params().Variables() {
		params = append(params, s.text(p.Type(), false))
	}
	if last := len(params) - 1; t.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	for r := range t.Results().Variables() {
		results = append(results, s.text(r.Type(), gettable))
	}
	text := "func" + s.typeParams(t.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	if len(results) > 1 {
		return text + " (" + strings.Join(results, ", ") + ")"
	}
	return strings.Join(append([]string{text}, results...), " ")
}

func (s *surface) typeParams(list *types.TypeParamList) string {
	var params []string
	for p := range list.TypeParams() {
		params = append(params, s.text(p, true)+" "+s.text(p.Constraint(), true))
	}
	return bracketed(params)
}

// methodNames lists all that a type needs to implement t. For a constraint that is its whole text.
func (s *surface) methodNames(t *types.Interface) string {
	if !t.IsMethodSet() {
		return s.text(t, true)
	}
	var names []string
	for m := range t.Methods() {
		names = append(names, m.Name())
	}
	return "{" + strings.Join(names, ", ") + "}"
}

func bracketed(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return "[" + strings.Join(items, ", ") + "]"
}
