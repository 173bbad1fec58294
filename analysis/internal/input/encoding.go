package input

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

// decodeText returns UTF-8 from r, whose next bytes are head. UTF-16 without a
// mark is recognised where it starts with two ASCII characters.
func decodeText(r *bufio.Reader, head []byte) io.Reader {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		ascii := func(unit []byte) bool { return order.Uint16(unit) > 0 && order.Uint16(unit) < utf8.RuneSelf }
		if len(head) >= 2 && order.Uint16(head) == 0xfeff {
			_, _ = r.Discard(2) // already buffered
			return &utf16Reader{r: r, order: order}
		}
		if len(head) >= 4 && ascii(head) && ascii(head[2:]) {
			return &utf16Reader{r: r, order: order}
		}
	}
	if bytes.HasPrefix(head, []byte(byteOrderMark)) {
		_, _ = r.Discard(len(byteOrderMark)) // already buffered
	}
	return r
}

// utf16Reader turns UTF-16 into UTF-8. Half a unit at the end is dropped.
type utf16Reader struct {
	r       *bufio.Reader
	order   binary.ByteOrder
	decoded bytes.Buffer
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	for u.decoded.Len() < len(p) {
		units, err := u.r.Peek(4)
		if len(units) < 2 {
			if u.decoded.Len() > 0 {
				break
			}
			return 0, err
		}
		char, width := rune(u.order.Uint16(units)), 2
		if len(units) == 4 && utf16.IsSurrogate(char) {
			if pair := utf16.DecodeRune(char, rune(u.order.Uint16(units[2:]))); pair != utf8.RuneError {
				char, width = pair, 4
			}
		}
		u.decoded.WriteRune(char)
		_, _ = u.r.Discard(width) // already buffered
	}
	return u.decoded.Read(p)
}
