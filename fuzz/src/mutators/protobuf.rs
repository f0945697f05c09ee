//! Mutates one field of a protocol buffer, and updates the enclosing lengths, which byte mutations seldom keep valid.

use std::ops::Range;

use fastrand::Rng;

use super::{mutate_bytes, sample_number};

/// The wire type of a field that has a length.
const DELIMITED: u64 = 2;

struct Field {
    key: u64,
    range: Range<usize>,
    payload: Range<usize>,
}

/// `message` with one field changed, dropped or repeated.
pub fn mutate(message: &[u8], rng: &mut Rng) -> Vec<u8> {
    let Some(fields) = parse_fields(message).filter(|fields| !fields.is_empty()) else {
        return mutate_bytes(message, 16);
    };
    // Half of the time, a field's probability is proportional to its length.
    let index = if rng.bool() {
        rng.usize(..fields.len())
    } else {
        let byte = rng.usize(..message.len());
        fields.partition_point(|field| field.range.end <= byte)
    };
    let Field { key, range, payload } = &fields[index];
    let (head, old) = (&message[range.start..payload.start], &message[payload.clone()]);
    let new = match (rng.u8(..24), key & 7) {
        (0, _) => Vec::new(),
        (1, _) => message[range.clone()].repeat(2),
        (2, _) => mutate_bytes(&message[range.clone()], 16),
        (choice, DELIMITED) => {
            let new = if choice == 3 { mutate_bytes(old, 16) } else { mutate(old, rng) };
            [encode_varint(*key), encode_varint(new.len() as u64), new].concat()
        }
        (_, 0) => [head, &encode_varint(sample_number(rng) as u64)].concat(),
        _ => [head, &mutate_bytes(old, 0), &[0; 8]].concat()[..range.len()].into(),
    };
    [&message[..range.start], &new, &message[range.end..]].concat()
}

/// The fields of `message`, if it is well formed.
fn parse_fields(message: &[u8]) -> Option<Vec<Field>> {
    let read = |index: usize| {
        let length = message[index..].iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        let value = message[index..index + length].iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7F));
        Some((value, index + length))
    };
    let (mut fields, mut index) = (Vec::new(), 0);
    while index < message.len() {
        let (key, start) = read(index).filter(|(key, _)| key >> 3 > 0)?;
        let payload = match key & 7 {
            0 => start..read(start)?.1,
            1 => start..start + 8,
            DELIMITED => read(start).map(|(length, start)| start..start.saturating_add(length as usize))?,
            5 => start..start + 4,
            _ => return None,
        };
        let range = std::mem::replace(&mut index, payload.end)..payload.end;
        fields.push(Field { key, range, payload });
    }
    (index == message.len()).then_some(fields)
}

fn encode_varint(value: u64) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], encode_varint(value >> 7)].concat() }
}
