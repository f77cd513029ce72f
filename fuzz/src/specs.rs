//! Fuzzes specs, formulas and keys: accepted input must round-trip through text, and must expand.

use arbitrary::{Result, Unstructured};
use kernels_spec::{Key, Source, check, expand};

use crate::formula_properties::check_formula;

pub fn spec(input: Unstructured) -> Result<()> {
    let text = String::from_utf8_lossy(input.take_rest()).into_owned();
    let mut specs = match check(&[Source { name: "fuzz.toml".into(), text }]) {
        Ok(specs) => specs,
        Err(diagnostics) => {
            assert!(diagnostics.messages().iter().all(|message| message.contains("fuzz.toml:")));
            return Ok(());
        }
    };
    let spec = &mut specs[0];
    spec.tuples.truncate(16);
    for tuple in &spec.tuples {
        let fields = spec.symbols.describe(tuple.key);
        assert_eq!(
            spec.symbols.filter(fields.split(' ')).and_then(|filter| spec.symbols.resolve_key(&filter)),
            Ok(tuple.key)
        );
    }
    let code = expand(spec, false).to_string();
    assert!(spec.tuples.iter().all(|tuple| code.contains(&format!("{:#x}", tuple.key.bits()))));
    Ok(())
}

pub fn formula(input: Unstructured) -> Result<()> {
    check_formula(&String::from_utf8_lossy(input.take_rest()));
    Ok(())
}

pub fn key(input: Unstructured) -> Result<()> {
    let bytes = input.take_rest();
    if let Ok(key) = String::from_utf8_lossy(bytes).parse::<Key>() {
        assert_eq!(key.to_string().parse(), Ok(key));
    }
    // Any bit pattern can be formatted, and the key parsed from that text round-trips.
    if let Some(&bits) = bytes.first_chunk()
        && let Ok(key) = Key::from_bits(u128::from_le_bytes(bits)).to_string().parse::<Key>()
    {
        assert_eq!(key.to_string().parse(), Ok(key));
    }
    Ok(())
}
