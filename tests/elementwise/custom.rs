//! Custom modes, one of them specialized by this crate's spec. Tests over `Mode::all` include them.

use kernels::elementwise::{Encoding, Mode, apply, plain, quantized};
use kernels::{Path, f16};

kernels::modes! {
    /// The squared difference.
    pub SquaredGap(x, y) = (x - y) * (x - y);
    /// The default `Lanes::exp`.
    pub PlainExp(x) costly = x.exp();
}
kernels::specs!("tests/elementwise/custom.toml");

#[test]
fn custom_mode_runs_on_specialized_and_generic_paths() {
    assert_eq!(Mode::from(SquaredGap), "SQUARED_GAP".parse().unwrap());
    let encoding = Encoding::qint8(0.5);
    let listed = apply(SquaredGap, [quantized(&[1i8, 9], encoding), quantized(&[5i8], encoding)]);
    assert_eq!(*listed.run::<i8>().unwrap(), [8, 8]);
    let explanation = listed.explain().unwrap();
    assert_eq!(explanation.path, Path::Specialized);
    assert_eq!(explanation.specialization.unwrap().file(), "tests/elementwise/custom.toml");
    assert_eq!(
        explanation.key.to_string(),
        "family=elementwise device=cpu op=squared_gap dtype=qint8 out=qint8"
    );

    let unlisted = apply(SquaredGap, [plain(&[f16::ONE]), plain(&[f16::NEG_ONE])]);
    assert_eq!(unlisted.explain().unwrap().path, Path::Generic);
    assert_eq!(*unlisted.run::<f16>().unwrap(), [f16::from_f32(4.0)]);
}
