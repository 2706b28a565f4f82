# The shipped model. All its training data is licensed for commercial use. See ../README.md.
extends: hparams/recommended.yaml
modalities: [speech]
language: null

data_folder: data
sources:
    - corpus: EmoDB
      data_folder: !ref <data_folder>/emodb
      label_map: {boredom: null, disgust: null}
    - name: CREMA-D
      table: !ref <data_folder>/crema-d/clearest.csv
      label_map: {disgust: null}
      weight: 0.5  # at full weight, this large corpus would dominate the other languages
    - corpus: RESD
      data_folder: !ref <data_folder>/resd
      label_map: {enthusiasm: null, disgust: null}
      weight: 0.6  # the labels are noisy: an actor has one label for a whole dialogue
    - name: calls
      table: !ref <data_folder>/calls/segments.csv
      label: neutral
      group_by: wav
source_folds: by_speaker  # each call is scored by a fold that trained on other calls

speech_encoder: openai/whisper-small@973afd24965f72e36ca33b3055d56a652f456b4d
speech_pooling: !name:speechbrain_ser.models.LoudUnits
    first: 3
    last: 7  # higher layers add little cross-corpus accuracy
speech_depth_tolerance: null
ridge_penalties: [10.0]  # in-corpus validation would select too small a penalty for new corpora
class_shares: {neutral: 0.25, sadness: 0.25}  # class priors: raise sadness recall, lower false alarms on calm speech

# Every class is augmented with codecs. Otherwise the telephone channel would be a cue for neutral.
speech_augment: []
wav_augment:
    - !new:speechbrain_ser.augment.Codec
    - !new:torch.nn.Sequential
        - !new:speechbrain_ser.augment.Noise {snr_low: 5, snr_high: 25}
        - !new:speechbrain_ser.augment.Codec
    - !new:torch.nn.Sequential
        - !new:speechbrain_ser.augment.Crop
        - !new:speechbrain_ser.augment.Codec
