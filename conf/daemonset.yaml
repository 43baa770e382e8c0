# One barged on each GPU node. Before applying it:
#   - build the image of the Dockerfile, and name it in both places below
#   - barge keygen key && kubectl create secret generic barge-key --from-file=key
#   - make a ReadWriteMany claim named barge-peers, in which the daemons find each other
# A client pod mounts the host's /run/barge, and has 7477 among its supplementalGroups.
# daemonset-rdma.yaml adds RDMA.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: barged
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: barged}
  template:
    metadata:
      labels: {app.kubernetes.io/name: barged}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7478"}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      runtimeClassName: nvidia
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A stop drains, and then writes the tables to disk. The kill at the end of this period would
      # lose them, and there is no "never". The pod goes as soon as the daemon has ended.
      terminationGracePeriodSeconds: 86400
      securityContext:
        fsGroup: 7477
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The host's folders and the secret arrive owned by root, and the daemon is not root.
        - name: prepare
          image: registry.example.com/barge:0.2.0
          command:
            - sh
            - -ec
            - |
              install -o 7477 -g 7477 -m 600 /secret/key /etc/barge/key
              install -d -o 7477 -g 7477 -m 750 /run/barge /var/lib/barge
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, FOWNER, DAC_OVERRIDE]}
          volumeMounts:
            - {name: secret, mountPath: /secret, readOnly: true}
            - {name: key, mountPath: /etc/barge}
            - {name: socket, mountPath: /run/barge}
            - {name: spill, mountPath: /var/lib/barge}
      containers:
        - name: barged
          image: registry.example.com/barge:0.2.0
          command: [barged]
          env:
            - name: BARGE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - {name: BARGE_LISTEN, value: "$(NODE_IP):7477"}
            - {name: BARGE_METRICS, value: "$(NODE_IP):7478"}
            - {name: BARGE_SOCKET, value: /run/barge/barged.sock}
            - {name: BARGE_SOCKET_MODE, value: "0660"}
            - {name: BARGE_SOCKET_GROUP, value: "7477"}
            - {name: BARGE_KEY_FILE, value: /etc/barge/key}
            - {name: BARGE_PEER_DIR, value: /peers}
            # Any pod can reach a node's ports. Where a firewall keeps all but the daemons out,
            # set this to no, and BARGE_UCX_PORTS to the open range.
            - {name: BARGE_ENCRYPT, value: "yes"}
            - {name: BARGE_HOST_MEMORY, value: 8G}
            - {name: BARGE_GPU_MEMORY, value: 8G}
            - {name: BARGE_SPILL_DIR, value: /var/lib/barge/spill}
            - {name: BARGE_LOG_FORMAT, value: json}
            # The daemon sees every GPU and claims none, so they stay free for other pods.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: CUDA_CACHE_PATH, value: /var/lib/barge/cuda}
          ports:
            - {name: peers, containerPort: 7477}
            - {name: metrics, containerPort: 7478}
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          # /healthz fails during a drain, which is no reason for a restart.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 10
            # A daemon that hangs will not stop by itself.
            terminationGracePeriodSeconds: 300
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 10Gi}
            limits: {memory: 10Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 7477
            runAsGroup: 7477
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/barge, readOnly: true}
            - {name: socket, mountPath: /run/barge}
            - {name: spill, mountPath: /var/lib/barge}
            - {name: peers, mountPath: /peers}
      volumes:
        - {name: secret, secret: {secretName: barge-key}}
        - {name: key, emptyDir: {medium: Memory}}
        - {name: socket, hostPath: {path: /run/barge, type: DirectoryOrCreate}}
        - {name: spill, hostPath: {path: /var/lib/barge, type: DirectoryOrCreate}}
        - {name: peers, persistentVolumeClaim: {claimName: barge-peers}}
