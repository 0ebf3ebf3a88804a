package pg

import "bytes"

// maxDims is Postgres's own limit.
const maxDims = 6

// An arrayParser converts an array literal such as {{1,2},{"a b",NULL}}.
type arrayParser struct {
	rest      []byte
	out       []byte
	delimiter byte
	convert   convertFunc
	element   []byte // reused for quoted elements
}

func appendArray(dst, text []byte, delimiter byte, convert convertFunc) ([]byte, error) {
	if bytes.HasPrefix(text, []byte("[")) { // bounds, as in [0:1]={7,8}, which JSON drops
		_, text, _ = bytes.Cut(text, []byte("="))
	}
	p := arrayParser{rest: text, out: dst, delimiter: delimiter, convert: convert}
	if !p.take('{') || !p.list(1) || len(p.rest) > 0 {
		return nil, errSyntax
	}
	return p.out, nil
}

func (p *arrayParser) take(b byte) bool {
	if len(p.rest) == 0 || p.rest[0] != b {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

// list reads what follows an opening brace.
func (p *arrayParser) list(depth int) bool {
	p.out = append(p.out, '[')
	for first := true; !p.take('}'); first = false {
		if !first {
			if !p.take(p.delimiter) {
				return false
			}
			p.out = append(p.out, ',')
		}
		if !p.item(depth) {
			return false
		}
	}
	p.out = append(p.out, ']')
	return true
}

func (p *arrayParser) item(depth int) bool {
	if p.take('{') {
		return depth < maxDims && p.list(depth+1)
	}
	if p.take('"') {
		return p.quoted()
	}
	end := 0
	for end < len(p.rest) && p.rest[end] != p.delimiter && p.rest[end] != '}' {
		end++
	}
	bare := p.rest[:end]
	p.rest = p.rest[end:]
	if string(bare) == "NULL" {
		p.out = append(p.out, "null"...)
		return true
	}
	return end > 0 && p.emit(bare)
}

func (p *arrayParser) quoted() bool {
	p.element = p.element[:0]
	for !p.take('"') {
		if p.take('\\'); len(p.rest) == 0 {
			return false
		}
		p.element, p.rest = append(p.element, p.rest[0]), p.rest[1:]
	}
	return p.emit(p.element)
}

func (p *arrayParser) emit(text []byte) bool {
	var err error
	p.out, err = p.convert(p.out, text)
	return err == nil
}
