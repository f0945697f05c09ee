//! Finds the imports of a pickle without constructing any of its values.

use std::collections::HashMap;

/// The modules that a weights-only checkpoint needs. Their submodules are allowed too.
const ALLOWED_MODULES: [&str; 2] = ["torch", "collections"];
/// The oldest pickle protocols have no other encoding for a set.
const ALLOWED_BUILTINS: [&str; 2] = ["set", "frozenset"];
/// Far more memo entries than any model's pickle has.
const MAX_MEMO_ENTRIES: usize = 1 << 20;

/// Finds the first import that a weights-only checkpoint does not need, in the first `pickle_count` pickles of `bytes`.
///
/// Returns `None` on reaching corrupt data, which the checkpoint reader reports.
pub(super) fn find_disallowed_import(bytes: &[u8], mut pickle_count: usize) -> Option<String> {
    let (mut rest, mut top_strings, mut memo, mut memo_count) = (bytes, [None; 2], HashMap::new(), 0);
    while pickle_count > 0 {
        let opcode = *rest.split_off_first()?;
        let argument = read_argument(opcode, &mut rest)?;
        let import = match opcode {
            b'c' | b'i' => Some((argument, read_line(&mut rest)?)),
            // STACK_GLOBAL pops two strings, which Python pushes immediately before it, as literals or from the memo.
            0x93 => Some((top_strings[0].unwrap_or(b"?".as_slice()), top_strings[1].unwrap_or(b"?".as_slice()))),
            _ => None,
        };
        let import = import.map(|(module, name)| (String::from_utf8_lossy(module), String::from_utf8_lossy(name)));
        if let Some((module, name)) = import.filter(|(module, name)| !is_allowed(module, name)) {
            return Some(format!("{module}.{name}"));
        }
        match opcode {
            b'.' => (pickle_count, memo, memo_count) = (pickle_count - 1, HashMap::new(), 0),
            b'V' | b'X' | 0x8c | 0x8d => top_strings = [top_strings[1], Some(argument)],
            b'h' | b'j' => top_strings = [top_strings[1], memo.get(&decode_le_integer(argument)).copied().flatten()],
            b'q' | b'r' | 0x94 => {
                if memo.len() < MAX_MEMO_ENTRIES {
                    memo.insert(if opcode == 0x94 { memo_count } else { decode_le_integer(argument) }, top_strings[1]);
                }
                memo_count += 1;
            }
            // Framing leaves the stack as it is.
            0x95 => {}
            _ => top_strings = [None; 2],
        }
    }
    None
}

fn is_allowed(module: &str, name: &str) -> bool {
    module.split('.').next().is_some_and(|top| ALLOWED_MODULES.contains(&top))
        || matches!(module, "builtins" | "__builtin__") && ALLOWED_BUILTINS.contains(&name)
}

/// Consumes the argument of `opcode`, as Python's `pickletools` describes it.
fn read_argument<'a>(opcode: u8, rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut read_length = |width: usize| usize::try_from(decode_le_integer(rest.split_off(..width)?)).ok();
    let length = match opcode {
        b'K' | b'h' | b'q' | 0x80 | 0x82 => 1,
        b'M' | 0x83 => 2,
        b'J' | b'j' | b'r' | 0x84 => 4,
        b'G' | 0x95 => 8,
        b'C' | b'U' | 0x8a | 0x8c => read_length(1)?,
        b'B' | b'T' | b'X' | 0x8b => read_length(4)?,
        0x8d | 0x8e | 0x96 => read_length(8)?,
        b'F' | b'I' | b'L' | b'P' | b'S' | b'V' | b'c' | b'g' | b'i' | b'p' => return read_line(rest),
        _ => 0,
    };
    rest.split_off(..length)
}

fn decode_le_integer(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn read_line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = rest.iter().position(|&byte| byte == b'\n')?;
    rest.split_off(..end + 1).map(|line| &line[..end])
}
