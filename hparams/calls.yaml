# The recommended model, augmented with codecs, noise, crops and reverberation. The amr codec needs the sox program.
# See docs/guides/configure-models.md.
extends: hparams/recommended.yaml
speech_augment: []
wav_augment:
    - !new:speechbrain_ser.augment.Codec
    - !new:speechbrain_ser.augment.Noise {snr_low: 5, snr_high: 25}
    - !new:torch.nn.Sequential
        - !new:speechbrain_ser.augment.Crop
        - !new:speechbrain_ser.augment.Codec
    - !new:torch.nn.Sequential
        - !new:speechbrain_ser.augment.Room
        - !new:speechbrain_ser.augment.Codec
    - !new:speechbrain_ser.augment.Codec {codecs: [gsm, amr]}  # these two codecs reduce accuracy the most
