{{/* The controller's address within the cluster. */}}
{{- define "nodeward.host" -}}
nodeward.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "nodeward.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ .Values.image.repository }}:{{ ternary $tag (toJson $tag) (kindIs "string" $tag) }}
{{- end }}

{{/* The part of a container's spec that names the image. */}}
{{- define "nodeward.imageKeys" -}}
image: {{ include "nodeward.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "nodeward.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
{{- range . }}
  - name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{/* (list $ FILE PATCH...): a file of base/, in the release's namespace, with each patch applied in turn. */}}
{{- define "nodeward.patched" -}}
{{- $root := first . }}
{{- $object := $root.Files.Get (printf "base/%s" (index . 1)) | fromYaml }}
{{- $_ := set $object.metadata "namespace" $root.Release.Namespace }}
{{- range slice . 2 }}
  {{- include "nodeward.merge" (list $object .) }}
{{- end }}
{{- toYaml $object }}
{{- end }}

{{/* (list TARGET PATCH): changes TARGET in place. Maps merge by key, and lists of named items by name. Null removes a key. */}}
{{- define "nodeward.merge" -}}
{{- $target := first . }}
{{- range $key, $new := last . }}
  {{- $old := get $target $key }}
  {{- if kindIs "invalid" $new }}
    {{- $_ := unset $target $key }}
  {{- else if and (kindIs "map" $old) (kindIs "map" $new) }}
    {{- include "nodeward.merge" (list $old $new) }}
  {{- else if and (kindIs "slice" $old) (kindIs "slice" $new) $old (kindIs "map" (first $old)) (hasKey (first $old) "name") }}
    {{- range $item := $new }}
      {{- $same := dict }}
      {{- range $old }}{{ if eq .name $item.name }}{{ $same = . }}{{ end }}{{ end }}
      {{- if $same }}{{ include "nodeward.merge" (list $same $item) }}{{ else }}{{ $old = append $old (deepCopy $item) }}{{ end }}
    {{- end }}
    {{- $_ := set $target $key $old }}
  {{- else }}
    {{- $_ := set $target $key (deepCopy $new) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* (list PREFIX TABLE): TOML with dotted keys. Helm's own toToml writes 8 as 8.0, which is no count of GPUs. */}}
{{- define "nodeward.toml" -}}
{{- $prefix := first . }}
{{- range $key, $value := last . }}
  {{- $path := print $prefix (ternary $key (toJson $key) (regexMatch "^[\\w-]+$" $key)) }}
  {{- if and (kindIs "map" $value) $value }}
    {{- include "nodeward.toml" (list (print $path ".") $value) }}
  {{- else if not (kindIs "invalid" $value) }}
    {{- printf "%s = %s\n" $path (include "nodeward.tomlValue" $value) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "nodeward.tomlValue" -}}
{{- $parts := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}
    {{- $parts = append $parts (printf "%s = %s" (toJson $key) (include "nodeward.tomlValue" $value)) }}
  {{- end }}
  {{- printf "{%s}" (join ", " $parts) }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ $parts = append $parts (include "nodeward.tomlValue" .) }}{{ end }}
  {{- printf "[%s]" (join ", " $parts) }}
{{- else }}
  {{- toJson . }}
{{- end }}
{{- end }}

{{/* (list DEFAULTS OVERRIDES): a config file, from the chart's keys as YAML and the site's own. */}}
{{- define "nodeward.config" -}}
{{- $config := first . | fromYaml }}
{{- include "nodeward.merge" (list $config (last .)) }}
{{- include "nodeward.toml" (list "" $config) }}
{{- end }}
